#include "runtime/gate.hpp"

#include <backplane/abi/error.hpp>
#include <thread>

#include "platform/thread.hpp"

namespace backplane::core::gate {
namespace {

using Clock = std::chrono::steady_clock;

/// A destructor that joins a thread makes the exit wait this out. None can join a detached one.
constexpr std::chrono::seconds hold_if_joinable{2};
constexpr std::chrono::seconds hold_if_detached{10};

constinit std::atomic<Clock::time_point> hold_start{};

thread_local std::uint32_t depth = 0;
thread_local bool logging = false;
thread_local bool past_hold = false;

bool is_due_for_hold() {
  return (state.load() & exiting) != 0 && !past_hold && depth == 0 && !logging;
}

bool waits_for_fork() { return depth == 0 && (state.load() & ~(exiting | exited)) >= one_fork; }

}  // namespace

void await_admission() {
  // Any of them may have held a lock, or owed a result.
  if (other_threads_were_killed()) fail(BP_SHUT_DOWN, "the process is exiting");
  if (logging) fail(BP_IN_USE, "a log callback must not call Backplane");
  while (waits_for_fork()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  hold_during_exit();
}

bool admits(bool survives_exit) {
  const std::uint32_t seen = state.load();
  if (waits_for_fork() || is_due_for_hold()) return false;
  const bool too_late = (seen & (depth == 0 ? exiting : exited)) != 0;
  if (too_late && !survives_exit) fail(BP_SHUT_DOWN, "the process is exiting");
  return true;
}

bool begin_exit(Clock::time_point deadline) noexcept {
  past_hold = true;
  if (!is_exiting()) hold_start = deadline;
  return (state.fetch_or(exiting) & exiting) == 0;
}

void end_exit() noexcept {
  state |= exited;
  hold_start = Clock::now();
}

void hold_during_exit() noexcept {
  if (!is_due_for_hold()) return;
  const auto hold = this_thread_is_detached() ? hold_if_detached : hold_if_joinable;
  while (Clock::now() < hold_start.load() + hold) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  past_hold = true;
}

Logging::Logging() {
  logging = true;
  state += one_log_callback;
}

Logging::~Logging() {
  state -= one_log_callback;
  logging = false;
}

bool Logging::is_on_this_thread() { return logging; }

void begin_nested() noexcept { ++depth; }
void end_nested() noexcept {
  if (depth != 0) --depth;
}
bool is_nested() { return depth != 0; }

}  // namespace backplane::core::gate
