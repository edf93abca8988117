#include "device/step_scheduler.hpp"

#include <backplane/abi/float_mode.hpp>
#include <backplane/kit/system.hpp>
#include <thread>

namespace backplane::cpu {
namespace {

using namespace std::chrono_literals;

constexpr auto relaxed = std::memory_order_relaxed;

/// Most waits are over within the first time. After it, the awaited thread may need this core.
constexpr auto spin_time = 20us;
constexpr auto yield_time = 1ms;

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

StepScheduler::StepScheduler(const Job& job, Span<Share> shares)
    : job_(job), shares_(shares), start_(job.ends != nullptr ? Clock::now() : Clock::time_point()) {
  for (Share& share : shares_) share.taken.store(0, relaxed);
}

void StepScheduler::work(const bp_team& team) noexcept {
  const FloatMode mode(Subnormals::keep);
  const Frame frame{job_.storages, job_.workspaces + team.rank * job_.program.workspace_bytes};
  if (team.rank == 0) open(0, frame, team.members == 1);
  for (std::uint32_t seen = wait_past(0); seen <= job_.program.steps.size();
       seen = wait_past(seen)) {
    if (help(seen - 1, frame, team)) open(seen, frame, false);
  }
}

/// Does the steps from `index` on that cannot be shared, and opens the one after them.
void StepScheduler::open(std::uint32_t index, const Frame& frame, bool is_alone) {
  const std::vector<Step>& steps = job_.program.steps;
  for (; index < steps.size(); ++index) {
    const Step& step = steps[index];
    if (step.items > 1 && !is_alone && !is_cancelled()) {
      unfinished_.store(step.items, relaxed);
      break;
    }
    for (Index item = 0; item < step.items && !is_cancelled(); ++item) step.body(frame, item);
    note_end(index);
  }
  opened_.store(index + 1);
  if (!is_alone) kit::wake_all(opened_);
}

/// Starts on the member's own share, whose data the last step tends to have left in its cache, and
/// goes on to the others'. True if it finished the step.
bool StepScheduler::help(std::uint32_t index, const Frame& frame, const bp_team& team) {
  const Step& step = job_.program.steps[index];
  for (std::uint32_t offset = 0; offset < team.members; ++offset) {
    const std::uint32_t owner = (team.rank + offset) % team.members;
    const Index done =
        take_share(step, frame, share(step.items, team.members, owner), shares_[owner]);
    if (done > 0 && unfinished_.fetch_sub(done) == done) {
      note_end(index);
      return true;
    }
  }
  return false;
}

/// The count only rises, so a thread that is still in an earlier step finds nothing left.
Index StepScheduler::take_share(const Step& step, const Frame& frame, Range items,
                                Share& share) const {
  const Index first = step.items_before + items.begin, end = step.items_before + items.end;
  Index done = 0;
  for (Index taken = share.taken.load(relaxed); std::max(taken, first) < end;) {
    const Index next = std::max(taken, first);
    if (!share.taken.compare_exchange_weak(taken, next + 1, relaxed)) continue;
    if (!is_cancelled()) step.body(frame, next - step.items_before);
    ++done;
    taken = next + 1;
  }
  return done;
}

std::uint32_t StepScheduler::wait_past(std::uint32_t seen) const {
  for (Clock::time_point since; opened_.load() == seen;) {
    const Clock::time_point now = Clock::now();
    if (since == Clock::time_point()) since = now;
    if (now - since > yield_time) {
      kit::wait_while(opened_, seen);
    } else if (now - since > spin_time) {
      std::this_thread::yield();
    } else {
      for (int i = 0; i < 16 && opened_.load() == seen; ++i) pause();
    }
  }
  return opened_.load();
}

void StepScheduler::note_end(std::uint32_t index) const {
  if (job_.ends == nullptr) return;
  job_.ends[index] = std::chrono::nanoseconds(Clock::now() - start_).count();
}

}  // namespace backplane::cpu
