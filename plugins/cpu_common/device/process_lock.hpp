#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace backplane::cpu {

/// A mutex that a forked child finds free, even if a thread of its parent held it. It is for long
/// work that is rarely contended, and whose result is published at the very end.
class ProcessLock {
 public:
  void lock() {
    const pid_t self = getpid();
    while (holder_.exchange(self) == self)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  void unlock() { holder_ = 0; }

 private:
  std::atomic<pid_t> holder_{0};
};

}  // namespace backplane::cpu
