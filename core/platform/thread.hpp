#pragma once

#include <cstdint>

namespace backplane::core {

/// A thread that never takes the host's signals. Unlike std::thread, starting it cannot throw.
class WorkerThread {
 public:
  bool running() const { return handle_ != 0; }

  /// False if the system has no thread to give, as under the loader lock. Joining works even there.
  bool start(void* (*body)(void*), void* argument, const char* name) noexcept;
  void join() noexcept;

 private:
  std::uintptr_t handle_ = 0;
};

/// Whether this thread is inside a DLL's constructors or destructors, or a thread-local's
/// destructor. No other thread can start or end until it leaves them.
#if defined(_WIN32)
bool holds_loader_lock() noexcept;
#else
constexpr bool holds_loader_lock() noexcept { return false; }
#endif

/// Whether no other thread can join the calling one.
bool this_thread_is_detached() noexcept;

}  // namespace backplane::core
