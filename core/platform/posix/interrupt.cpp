#include "platform/interrupt.hpp"

#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <thread>

#include "platform/posix/streams.hpp"

namespace backplane::core {
namespace {

struct sigaction host_action;
std::atomic<void (*)(std::uint64_t)> canceller;
std::atomic<std::uint64_t> watched;
std::atomic<bool> interrupted;
int bell = -1;  ///< A byte that is sent here wakes the watcher.
int ear = -1;

void on_interrupt(int signal, siginfo_t* info, void* context) {
  if ((host_action.sa_flags & SA_SIGINFO) != 0) {
    host_action.sa_sigaction(signal, info, context);
  } else {
    host_action.sa_handler(signal);
  }
  const int error = errno;
  interrupted = true;
  send(bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  errno = error;
}

/// Cancelling takes locks, which a signal handler must not.
void cancel_when_woken() {
  for (;;) {
    char byte = 0;
    if (recv(ear, &byte, 1, 0) <= 0) return;
    // A run that is still being prepared does not hear the first request.
    for (std::uint64_t target = 0; interrupted && (target = watched) != 0;) {
      canceller.load()(target);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
}

void start_watcher() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    // Another thread has forked, as the child of a run that it does not have.
    if (watched.exchange(0) != 0) sigaction(SIGINT, &host_action, nullptr);
    if (bell < 0) return;
    close(std::exchange(bell, -1));
    close(ear);
  });
  auto [sending, receiving] = socket_pair();
  ear = receiving.get();
  std::thread([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    cancel_when_woken();
  }).detach();
  bell = sending.release();
  receiving.release();
}

}  // namespace

CancelOnInterrupt::CancelOnInterrupt(void (*cancel)(std::uint64_t), std::uint64_t target) {
  sigaction(SIGINT, nullptr, &host_action);
  if (host_action.sa_handler == SIG_DFL || host_action.sa_handler == SIG_IGN) return;
  if (bell < 0) start_watcher();
  interrupted = false;
  canceller = cancel;
  watched = target;
  struct sigaction action = host_action;
  action.sa_sigaction = on_interrupt;
  action.sa_flags |= SA_SIGINFO;
  installed_ = sigaction(SIGINT, &action, nullptr) == 0;
}

CancelOnInterrupt::~CancelOnInterrupt() {
  if (installed_) sigaction(SIGINT, &host_action, nullptr);
  watched = 0;
}

}  // namespace backplane::core
