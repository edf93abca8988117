#include "runtime/postponed.hpp"

#include <atomic>

#include "runtime/device.hpp"
#include "runtime/queue.hpp"

namespace backplane::core {
namespace {

struct Postponed {
  std::shared_ptr<Device> device;
  std::shared_ptr<Queue> queue;
  Postponed* next = nullptr;
};

constinit std::atomic<Postponed*> first_postponed{nullptr};

}  // namespace

void postpone_closing(const Owners& owners) noexcept {
  if (owners.device == nullptr) return;
  if (owners.queue != nullptr) owners.queue->drain();
  auto* kept = new (std::nothrow)
      Postponed{share(*owners.device), owners.queue != nullptr ? share(*owners.queue) : nullptr};
  while (kept != nullptr && !first_postponed.compare_exchange_weak(kept->next, kept)) {
  }
}

void close_postponed() noexcept {
  if (first_postponed.load(std::memory_order_relaxed) == nullptr) return;
  for (Postponed* kept = first_postponed.exchange(nullptr); kept != nullptr;) {
    delete std::exchange(kept, kept->next);
  }
}

}  // namespace backplane::core
