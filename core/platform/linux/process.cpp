// What Linux says of this process.
#include <gnu/libc-version.h>

#include <cstdlib>

#include "platform/file.hpp"
#include "platform/posix/dialect.hpp"
#include "platform/resources.hpp"
#include "platform/system.hpp"
#include "platform/thread.hpp"

namespace backplane::core {

std::string environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::string c_library_version() { return gnu_get_libc_version(); }

std::size_t thread_count() {
  const auto names = list_directory("/proc/self/task");
  return names ? names->size() : 0;
}

void name_thread(pthread_t thread, const char* name) noexcept { pthread_setname_np(thread, name); }

bool this_thread_is_detached() noexcept {
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return false;
  int state = PTHREAD_CREATE_JOINABLE;
  pthread_attr_getdetachstate(&attributes, &state);
  pthread_attr_destroy(&attributes);
  return state == PTHREAD_CREATE_DETACHED;
}

}  // namespace backplane::core
