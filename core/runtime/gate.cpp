#include "runtime/gate.hpp"

#include <backplane/abi/error.hpp>
#include <chrono>
#include <thread>

namespace backplane::core::gate {
namespace {

thread_local std::uint32_t depth = 0;
thread_local bool logging = false;

}  // namespace

bool admits() { return state.load() < one_fork || (depth != 0 && !has_exited()); }

void await_admission() {
  if (logging) fail(BP_IN_USE, "a log callback must not call Backplane");
  while (!admits()) {
    if (is_exiting()) fail(BP_SHUT_DOWN, "the process is exiting");
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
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
