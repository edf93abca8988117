#include "platform/futex.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

namespace backplane::core::futex {
namespace {

void call(Word& word, int operation, std::uint32_t argument, const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, operation, argument, timeout, nullptr, 0);
}

}  // namespace

void wait(Word& word, std::uint32_t value) { call(word, FUTEX_WAIT_PRIVATE, value); }

void wake_all(Word& word) { call(word, FUTEX_WAKE_PRIVATE, INT_MAX); }

void wait_shared(SharedWord& word, std::uint32_t value, std::chrono::nanoseconds limit) {
  const timespec timeout{limit.count() / 1'000'000'000, limit.count() % 1'000'000'000};
  call(word, FUTEX_WAIT, value, &timeout);
}

void wake_shared(SharedWord& word) { call(word, FUTEX_WAKE, 1); }

}  // namespace backplane::core::futex
