#include "platform/futex.hpp"

#include <algorithm>
#include <thread>

namespace backplane::core::futex {

void wait(Word& word, std::uint32_t value) { word.wait(value); }

void wake_all(Word& word) { word.notify_all(); }

// No POSIX lock that macOS has survives the death of its holder, so a sleeper polls. It oversleeps
// by an eighth of its wait, and 10 ms at most.
void wait_shared(SharedWord& word, std::uint32_t value, std::chrono::nanoseconds limit) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (auto waited = 0ns; word == value && waited < limit;
       waited = std::chrono::steady_clock::now() - start) {
    std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 8, 20us, 10ms));
  }
}

void wake_shared(SharedWord& /*word*/) {}

}  // namespace backplane::core::futex
