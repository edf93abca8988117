#pragma once

namespace backplane::core {

/// Makes `hook` the first thing that runs at exit. A vendor library registers its own teardown at
/// first use, so this is called again after anything that may have been one. The hook may run
/// twice. On Windows it never runs, since a library there is torn down only after the other threads
/// were killed.
void renew_exit_hook(void (*hook)()) noexcept;

/// Whether the system is ending the process, and has killed all other threads wherever they were.
#if defined(_WIN32)
bool other_threads_were_killed() noexcept;
#else
constexpr bool other_threads_were_killed() noexcept { return false; }
#endif

}  // namespace backplane::core
