// Linked into each C++ plugin that has MinGW's static libstdc++, which was not made to be unloaded.
#include <cxxabi.h>

#include <atomic>
#include <thread>

namespace __gnu_cxx {
void __freeres() noexcept;
}

namespace {

/// It takes 71 KiB at every load, for exceptions that are thrown without memory.
[[gnu::destructor(101)]] void free_emergency_pool() { __gnu_cxx::__freeres(); }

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
