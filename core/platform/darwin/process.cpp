// What macOS says of this process.
#include <libproc.h>
#include <unistd.h>

#include <cstdlib>

#include "platform/posix/dialect.hpp"
#include "platform/resources.hpp"
#include "platform/system.hpp"
#include "platform/thread.hpp"

namespace backplane::core {

std::string environment(const char* name) {
  const char* value = issetugid() != 0 ? nullptr : std::getenv(name);
  return value != nullptr ? value : "";
}

std::string c_library_version() { return ""; }

std::size_t thread_count() {
  proc_taskinfo task{};
  proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &task, sizeof task);
  return static_cast<std::size_t>(task.pti_threadnum);
}

// A thread can name only itself, and cannot learn whether it was detached.
void name_thread(pthread_t /*thread*/, const char* /*name*/) noexcept {}
bool this_thread_is_detached() noexcept { return false; }

}  // namespace backplane::core
