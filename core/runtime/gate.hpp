// Every call passes one gate for the whole process, which closes for a fork and at exit.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "platform/exit_hook.hpp"

namespace backplane::core::gate {

constexpr std::uint32_t exiting = 1U << 30;  ///< Calls in progress are being waited for.
constexpr std::uint32_t exited = 1U << 31;   ///< Vendor libraries may have been torn down.

constexpr std::uint32_t one_log_callback = 1;
constexpr std::uint32_t one_fork = 1U << 20;

/// The two bits above, plus the forks and log callbacks in progress. Calls only ever read it, and
/// have nothing more to check while it is 0.
inline constinit std::atomic<std::uint32_t> state{0};

inline bool is_open() { return state.load() == 0 && !other_threads_were_killed(); }
inline bool is_exiting() { return (state.load() & exiting) != 0 || other_threads_were_killed(); }
inline bool has_exited() { return (state.load() & exited) != 0 || other_threads_were_killed(); }

/// Waits for a fork to end, and holds the thread if the process is exiting. Throws BP_IN_USE inside
/// a log callback, where waiting for a lock could never end.
void await_admission();

/// Whether this thread may go on, or has to await admission again. A call that is part of one in
/// progress may, so that it ends. Throws BP_SHUT_DOWN if the process is exiting and the call's
/// object does not survive that.
bool admits(bool survives_exit);

/// The calling thread is ending the process, and will call end_exit by the deadline. False if the
/// exit had begun already.
bool begin_exit(std::chrono::steady_clock::time_point deadline) noexcept;
void end_exit() noexcept;

/// While another thread ends the process, this keeps the calling one from going on with the host's
/// dying globals, and from meeting a failure that it may not catch. The process normally ends
/// first. It does return after some seconds, since a destructor may be waiting for this thread.
void hold_during_exit() noexcept;

/// Brackets a log callback.
struct Logging {
  Logging();
  Logging(const Logging&) = delete;
  Logging& operator=(const Logging&) = delete;
  ~Logging();

  static bool is_on_this_thread();
};

/// Brackets code of the host or of another library that runs inside a call, and may call again.
void begin_nested() noexcept;
void end_nested() noexcept;
bool is_nested();

struct Nested {
  Nested() { begin_nested(); }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { end_nested(); }
};

}  // namespace backplane::core::gate
