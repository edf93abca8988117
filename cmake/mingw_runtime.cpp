// Linked into each C++ plugin that has MinGW's static libstdc++, which was not made to be unloaded.
#include <cxxabi.h>
#include <windows.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <thread>

namespace __gnu_cxx {
void __freeres() noexcept;
}

namespace {

/// Which fiber-local slots this plugin has taken. Windows has no more than these.
std::array<std::atomic<bool>, 4096> is_our_slot;

void give_back() {
  for (DWORD slot = 0; slot < is_our_slot.size(); ++slot) {
    if (is_our_slot[slot]) FlsFree(slot);
  }
  __gnu_cxx::__freeres();  // 71 KiB, for exceptions that are thrown without memory.
}

/// The first to be registered runs after all of the plugin's own destructors.
[[gnu::constructor(101)]] void give_back_last() { std::atexit(give_back); }

/// Of the guard of a local static, the first byte says that it is initialized. The second is ours.
std::atomic<bool>* flags_of(abi::__guard* guard) {
  return reinterpret_cast<std::atomic<bool>*>(guard);
}

}  // namespace

// Its own versions of these make two semaphores, which nothing would close.
namespace __cxxabiv1 {

extern "C" void __cxa_guard_abort(__guard* guard) noexcept { flags_of(guard)[1] = false; }

extern "C" int __cxa_guard_acquire(__guard* guard) {
  while (flags_of(guard)[1].exchange(true)) std::this_thread::yield();
  if (!flags_of(guard)[0]) return 1;
  __cxa_guard_abort(guard);
  return 0;
}

extern "C" void __cxa_guard_release(__guard* guard) noexcept {
  flags_of(guard)[0] = true;
  __cxa_guard_abort(guard);
}

}  // namespace __cxxabiv1

// Exceptions, locales and thread_local come through these. For them winpthreads would take a slot,
// and two handles for each thread, and keep them. After a thousand loads it would abort.
extern "C" {

int __wrap_pthread_once(std::int32_t* once, void (*function)()) {
  auto* guard = reinterpret_cast<abi::__guard*>(once);
  if (flags_of(guard)[0] || abi::__cxa_guard_acquire(guard) == 0) return 0;
  try {
    function();
  } catch (...) {
    abi::__cxa_guard_abort(guard);
    throw;
  }
  abi::__cxa_guard_release(guard);
  return 0;
}

int __wrap_pthread_key_create(unsigned* key, void (*destructor)(void*)) {
  const DWORD slot = FlsAlloc(destructor);
  if (slot >= is_our_slot.size()) return EAGAIN;
  is_our_slot[slot] = true;
  *key = slot;
  return 0;
}

int __wrap_pthread_key_delete(unsigned key) {
  return key < is_our_slot.size() && is_our_slot[key].exchange(false) && FlsFree(key) ? 0 : EINVAL;
}

void* __wrap_pthread_getspecific(unsigned key) {
  const DWORD error = GetLastError();
  void* value = FlsGetValue(key);
  SetLastError(error);
  return value;
}

int __wrap_pthread_setspecific(unsigned key, void* value) {
  return FlsSetValue(key, value) ? 0 : EINVAL;
}

}  // extern "C"
