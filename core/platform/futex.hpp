// Sleeping on a word of memory. A sleep may end early.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace backplane::core::futex {

using Word = std::atomic<std::uint32_t>;

/// Between the threads of this process: sleeps while the word holds `value`.
void wait(Word& word, std::uint32_t value);
void wake_all(Word& word);

/// A word in SharedMemory, on which one thread sleeps at most.
struct SharedWord : Word {
  using Word::operator=;
  Word sleeper;  ///< For a system that cannot wake another process by an address.
};

void wait_shared(SharedWord& word, std::uint32_t value, std::chrono::nanoseconds limit);
void wake_shared(SharedWord& word);

}  // namespace backplane::core::futex
