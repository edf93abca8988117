// The ordered shutdown. It cannot fail: it finds its objects by scanning the slots.
#include <backplane/abi/error.hpp>
#include <chrono>
#include <thread>
#include <vector>

#include "runtime/device.hpp"
#include "runtime/queue.hpp"
#include "runtime/runtime.hpp"
#include "runtime/slot.hpp"

namespace backplane::core {
namespace {

/// The slots of one runtime.
class Holdings {
 public:
  explicit Holdings(const Runtime& runtime) : runtime_(&runtime) {}

  /// Revokes the handles of a kind, and waits until each is left with our own pin alone.
  void seize(Kind kind) const {
    // A call in progress may still add a handle, so it takes two quiet passes in a row.
    for (int quiet_passes = 0; quiet_passes < 2;) {
      bool revoked_one = false;
      bool in_call = false;
      for_each(kind, [&](Slot& slot, std::uint64_t word) {
        if ((word & Slot::revoked) == 0) {
          // One that was released first is left to its last caller.
          const std::uint64_t seen = slot.try_pin(word, Slot::flag_mask, Slot::revoked);
          (Slot::pinnable(seen, word, Slot::flag_mask) ? revoked_one : in_call) = true;
        } else if ((word & Slot::pin_mask) > 1) {
          in_call = true;
        }
      });
      quiet_passes = revoked_one || in_call ? 0 : quiet_passes + 1;
      if (in_call) std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }

  /// After seize, and before any of them is dropped.
  template <class Visitor>
  void for_each_object(Visitor&& visit) const {
    for_each(Kind::any, [&](Slot& slot, std::uint64_t /*word*/) { visit(slot.object->owners()); });
  }

  /// After seize, once for each kind.
  void drop(Kind kind) const {
    for_each(kind, [&](Slot& slot, std::uint64_t /*word*/) {
      // A runtime stays, so that shutting it down again can wait for this shutdown.
      if (kind != Kind::runtime) slot.drop();
      slot.runtime = nullptr;
      slot.device = nullptr;
      slot.unpin();
    });
  }

 private:
  template <class Visitor>
  void for_each(Kind kind, Visitor&& visit) const {
    slots::for_each([&](Slot& slot, std::uint64_t word) {
      if (kind != Kind::any && kind != Slot::kind_of(word)) return;
      if (slot.runtime != runtime_ || (word & Slot::forked) != 0) return;
      if (Slot::same_tag(word, slot.word)) visit(slot, word);
    });
  }

  const Runtime* runtime_;
};

}  // namespace

void Runtime::shut_down() noexcept {
  const std::lock_guard lock(shutdown_);
  if (stage_ != Stage::running) return;
  const Holdings holdings(*this);
  const auto announce = [&](const char* step) { services_->log(BP_LOG_INFO, step); };

  // A library's call, such as a session's run, is many calls of the core, so it ends first.
  announce("shutdown: refuse new work");
  stage_ = Stage::ending_library_calls;
  announce("shutdown: wait for calls in progress");
  holdings.seize(Kind::foreign);
  stage_ = Stage::closed;
  holdings.seize(Kind::any);

  announce("shutdown: drain queues");
  // These keep a parent whose own handle is gone until its turn. If there is no memory for that,
  // it goes right after its last child, which is just as safe.
  std::vector<std::shared_ptr<Queue>> queues;
  std::vector<std::shared_ptr<Device>> devices;
  holdings.for_each_object([&](const Owners& owners) {
    if (owners.queue != nullptr) owners.queue->drain();
    const auto keep = [&] {
      if (owners.queue != nullptr) queues.push_back(share(*owners.queue));
      if (owners.device != nullptr) devices.push_back(share(*owners.device));
    };
    capture_status(keep, [](const char*) {});
  });

  holdings.drop(Kind::foreign);
  announce("shutdown: release plans");
  holdings.drop(Kind::plan);
  announce("shutdown: release constants");
  holdings.drop(Kind::constant);
  announce("shutdown: release buffers");
  holdings.drop(Kind::buffer);
  announce("shutdown: close queues");
  holdings.drop(Kind::queue);
  queues.clear();
  announce("shutdown: close devices");
  holdings.drop(Kind::device);
  devices.clear();
  announce("shutdown: stop and unload plugins");
  loader_.unload_all();
  services_->close();
  holdings.drop(Kind::runtime);
}

}  // namespace backplane::core
