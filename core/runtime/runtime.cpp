#include "runtime/runtime.hpp"

#include <array>
#include <backplane/abi/error.hpp>

#include "isolation/proxy.hpp"
#include "runtime/device.hpp"
#include "runtime/process_hooks.hpp"
#include "runtime/slot.hpp"

namespace backplane::core {
namespace {

/// Such as "1 device, 2 buffers".
std::string holders_of(const Runtime& runtime, std::string_view plugin) {
  std::array<std::uint32_t, static_cast<std::size_t>(Kind::foreign) + 1> counts{};
  slots::for_each([&](Slot& slot, std::uint64_t word) {
    if (!Slot::pinnable(slot.try_pin(word, Slot::flag_mask), word, Slot::flag_mask)) return;
    const Device* device = slot.device;
    if (device != nullptr && &device->runtime() == &runtime && device->plugin().name == plugin) {
      ++counts[static_cast<std::size_t>(Slot::kind_of(word))];
    }
    slot.unpin();
  });
  std::string text;
  for (std::size_t kind = 0; kind < counts.size(); ++kind) {
    if (counts[kind] == 0) continue;
    text += concat(text.empty() ? "" : ", ", counts[kind], " ", kind_name(static_cast<Kind>(kind)),
                   counts[kind] == 1 ? "" : "s");
  }
  return text.empty() ? "a call in progress, or an object of a parent process" : text;
}

}  // namespace

Runtime::Runtime(const Services::Options& services, LoaderOptions loading)
    : services_(std::make_shared<Services>(services)), loader_(std::move(loading), services_) {
  guard_exit();
}

Runtime::~Runtime() {
  loader_.unload_all();
  services_->close();
}

std::shared_ptr<Device> Runtime::open(std::string_view request, const DeviceSettings& settings) {
  std::shared_ptr<Device> device;
  const auto opener = [&](const std::shared_ptr<Plugin>& plugin, const UsableDevice& which) {
    guard_exit();
    device = std::make_shared<Device>(share(*this), plugin, which, settings);
  };
  Loader::Starter starter;
  if ((settings.flags & BP_DEVICE_ISOLATED) != 0) {
    starter = [&](const Launch& launch) {
      return isolation::start_worker(launch, services_, settings.deadline_ms);
    };
  }
  std::string passed_over = loader_.open(request, opener, starter);
  device->set_passed_over(std::move(passed_over));
  return device;
}

void Runtime::unload(std::string_view plugin) {
  if (loader_.unload(plugin)) return;
  fail(BP_IN_USE, "the plugin ", plugin, " cannot be unloaded: it is held by ",
       holders_of(*this, plugin));
}

void Runtime::check_accepts(Kind of) const {
  const Stage stage = stage_;
  if (stage == Stage::closed || (stage == Stage::ending_library_calls && of == Kind::foreign)) {
    fail(BP_SHUT_DOWN, "the runtime was shut down");
  }
}

}  // namespace backplane::core
