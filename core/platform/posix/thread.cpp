#include "platform/thread.hpp"

#include <pthread.h>

#include <bit>
#include <csignal>
#include <initializer_list>
#include <utility>

#include "platform/posix/dialect.hpp"

namespace backplane::core {

bool WorkerThread::start(void* (*body)(void*), void* argument, const char* name) noexcept {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  // A fault on this thread should still reach the host's crash handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  pthread_t thread{};
  if (pthread_create(&thread, nullptr, body, argument) == 0) {
    name_thread(thread, name);
    handle_ = std::bit_cast<std::uintptr_t>(thread);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return running();
}

void WorkerThread::join() noexcept {
  if (running()) pthread_join(std::bit_cast<pthread_t>(std::exchange(handle_, 0)), nullptr);
}

}  // namespace backplane::core
