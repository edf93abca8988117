#include "platform/thread.hpp"

#include <atomic>
#include <backplane/abi/error.hpp>
#include <memory>
#include <utility>

#include "platform/windows/cores.hpp"
#include "platform/windows/win32.hpp"

namespace backplane::core {
namespace {

struct Started {
  void* (*body)(void*);
  void* argument;
  Descriptor returned = adopt(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  Descriptor thread = {};

  static DWORD WINAPI run(void* address) {
    const Started& self = *static_cast<Started*>(address);
    self.body(self.argument);
    SetEvent(handle_of(self.returned));
    return 0;
  }
};

std::atomic<std::uint32_t> threads_running{0};

void place_and_name(HANDLE thread, std::uint32_t number, const char* name) {
  const Cores cores = Cores::of_this_process();
  if (const auto group = cores.group_for(number)) {
    const GROUP_AFFINITY whole{~KAFFINITY{0} >> (64 - cores.groups[*group]), *group, {}};
    SetThreadGroupAffinity(thread, &whole, nullptr);
  }
  // Since Windows 10, version 1607.
  auto* const describe = reinterpret_cast<void*>(
      GetProcAddress(GetModuleHandleW(L"kernel32.dll"), "SetThreadDescription"));
  if (describe == nullptr) return;
  reinterpret_cast<HRESULT (*)(HANDLE, PCWSTR)>(describe)(thread, widen(name).c_str());
}

}  // namespace

bool WorkerThread::start(void* (*body)(void*), void* argument, const char* name) noexcept {
  if (holds_loader_lock()) return false;
  std::unique_ptr<Started> started(new (std::nothrow) Started{body, argument});
  if (!started || !started->returned) return false;
  started->thread = adopt(CreateThread(nullptr, 0, Started::run, started.get(), 0, nullptr));
  if (!started->thread) return false;
  const std::uint32_t number = ++threads_running;
  capture_status([&] { place_and_name(handle_of(started->thread), number, name); },
                 [](const char*) {});
  handle_ = reinterpret_cast<std::uintptr_t>(started.release());
  return true;
}

void WorkerThread::join() noexcept {
  if (!running()) return;
  const std::unique_ptr<Started> started(reinterpret_cast<Started*>(std::exchange(handle_, 0)));
  // The rest of its way is through code that is never unmapped.
  WaitForSingleObject(handle_of(holds_loader_lock() ? started->returned : started->thread),
                      INFINITE);
  --threads_running;
}

bool this_thread_is_detached() noexcept { return false; }

}  // namespace backplane::core
