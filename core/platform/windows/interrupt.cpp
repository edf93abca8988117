#include "platform/interrupt.hpp"

#include <windows.h>

#include <atomic>

namespace backplane::core {
namespace {

std::atomic<void (*)(std::uint64_t)> canceller;
std::atomic<std::uint64_t> watched;
std::atomic<bool> interrupted;

DWORD WINAPI cancel_until_over(void* /*unused*/) {
  // The first pause lets the host's handler note the event. A run that is still being prepared does
  // not hear the first request.
  for (;;) {
    Sleep(10);
    const std::uint64_t target = watched;
    if (!interrupted || target == 0) return 0;
    canceller.load()(target);
  }
}

/// It passes the event on: to the host's handler, or else to the one that ends the process.
BOOL WINAPI on_console_event(DWORD event) {
  if (event != CTRL_C_EVENT || interrupted.exchange(true)) return FALSE;
  HANDLE thread = CreateThread(nullptr, 0, cancel_until_over, nullptr, 0, nullptr);
  if (thread != nullptr) CloseHandle(thread);
  return FALSE;
}

}  // namespace

CancelOnInterrupt::CancelOnInterrupt(void (*cancel)(std::uint64_t), std::uint64_t target) {
  interrupted = false;
  canceller = cancel;
  watched = target;
  installed_ = SetConsoleCtrlHandler(on_console_event, TRUE) != 0;
}

CancelOnInterrupt::~CancelOnInterrupt() {
  if (installed_) SetConsoleCtrlHandler(on_console_event, FALSE);
  watched = 0;
}

}  // namespace backplane::core
