// Every call passes one gate for the whole process, which closes for a fork and at exit.
#pragma once

#include <atomic>
#include <cstdint>

namespace backplane::core::gate {

constexpr std::uint32_t exiting = 1U << 30;  ///< Calls in progress are being waited for.
constexpr std::uint32_t exited = 1U << 31;   ///< No plugin may be entered any more.

constexpr std::uint32_t one_log_callback = 1;
constexpr std::uint32_t one_fork = 1U << 20;

/// The two bits above, plus the forks and log callbacks in progress. Calls only ever read it, and
/// have nothing more to check while it is 0.
inline constinit std::atomic<std::uint32_t> state{0};

inline bool is_open() { return state.load() == 0; }
inline bool is_exiting() { return (state.load() & exiting) != 0; }
inline bool has_exited() { return (state.load() & exited) != 0; }

/// Whether this thread may go on: a call that is part of one in progress has to, so that it ends.
bool admits();

/// Waits for a fork to end. Throws BP_SHUT_DOWN if the process is exiting, and BP_IN_USE inside a
/// log callback, where waiting for a lock could never end.
void await_admission();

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
