#include "runtime/gate.hpp"

#include <backplane/abi/error.hpp>
#include <chrono>
#include <thread>

namespace backplane::core::gate {
namespace {

thread_local std::uint32_t depth = 0;

}  // namespace

bool admits() { return is_open() || (depth != 0 && !has_exited()); }

void await_admission() {
  while (!admits()) {
    if (is_exiting()) fail(BP_SHUT_DOWN, "the process is exiting");
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void begin_nested() noexcept { ++depth; }
void end_nested() noexcept {
  if (depth != 0) --depth;
}
bool is_nested() { return depth != 0; }

}  // namespace backplane::core::gate
