#pragma once

#include <pthread.h>

#include <csignal>
#include <initializer_list>

namespace backplane::core {

/// A thread that never takes the host's signals. Unlike std::thread, starting it cannot throw.
class QuietThread {
 public:
  bool running() const { return running_; }

  /// False if the system has no thread to give.
  bool start(void* (*body)(void*), void* argument, const char* name) noexcept {
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    // A fault on this thread should still reach the host's crash handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    running_ = pthread_create(&thread_, nullptr, body, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (running_) pthread_setname_np(thread_, name);
    return running_;
  }

  void join() noexcept {
    if (running_) pthread_join(thread_, nullptr);
    running_ = false;
  }

 private:
  pthread_t thread_{};
  bool running_ = false;
};

}  // namespace backplane::core
