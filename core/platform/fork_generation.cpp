#include "platform/fork_generation.hpp"

#include <pthread.h>

#include <atomic>

namespace backplane::core {
namespace {

std::atomic<std::uint32_t> generation{0};

[[gnu::constructor]] void count_forks() {
  pthread_atfork(nullptr, nullptr, [] { ++generation; });
}

}  // namespace

std::uint32_t fork_generation() { return generation.load(std::memory_order_relaxed); }

}  // namespace backplane::core
