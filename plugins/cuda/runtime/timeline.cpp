#include "runtime/timeline.hpp"

#include <chrono>
#include <thread>

namespace backplane::cuda {
namespace {

using namespace std::chrono_literals;

/// With fewer pending tickets than this, nobody asks the driver whether the oldest has passed.
constexpr std::size_t few_events = 16;

cudaError_t await(cudaEvent_t event, std::uint64_t timeout_ns) {
  if (timeout_ns == BP_FOREVER) return cudaEventSynchronize(event);
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    const cudaError_t code = cudaEventQuery(event);
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (code != cudaErrorNotReady || static_cast<std::uint64_t>(waited.count()) >= timeout_ns) {
      return code;
    }
    // A sleep would add a timer's slack to a short run.
    if (waited > 5ms) std::this_thread::sleep_for(50us);
  }
}

}  // namespace

bp_ticket Timeline::mark(cudaStream_t stream) {
  const std::lock_guard lock(mutex_);
  while (pending_.size() > few_events && cudaEventQuery(pending_.front().get()) == cudaSuccess) {
    retire(passed_ + 1);
  }
  if (spare_.empty()) spare_.emplace_back(make_event());
  check(cudaEventRecord(spare_.back().get(), stream), "recording an event");
  pending_.push_back(std::move(spare_.back()));
  spare_.pop_back();
  return passed_ + pending_.size();
}

bool Timeline::wait(bp_ticket ticket, std::uint64_t timeout_ns) {
  std::unique_lock lock(mutex_);
  if (ticket <= passed_) return true;
  Event event = pending_.at(ticket - passed_ - 1);
  lock.unlock();
  const cudaError_t code = await(event.get(), timeout_ns);
  lock.lock();
  event.reset();
  if (code == cudaErrorNotReady) return false;
  retire(ticket);
  check(code, "running queued work");
  return true;
}

void Timeline::precede(bp_ticket ticket, cudaStream_t stream) {
  const std::lock_guard lock(mutex_);
  if (ticket <= passed_) return;
  check(cudaStreamWaitEvent(stream, pending_.at(ticket - passed_ - 1).get()),
        "ordering two queues");
}

void Timeline::retire(bp_ticket ticket) {
  for (; passed_ < ticket; ++passed_) {
    if (pending_.front().use_count() == 1 && spare_.size() < few_events) {
      spare_.push_back(std::move(pending_.front()));
    }
    pending_.pop_front();
  }
}

}  // namespace backplane::cuda
