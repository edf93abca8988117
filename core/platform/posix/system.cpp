#include "platform/system.hpp"

#include <sys/utsname.h>
#include <unistd.h>

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): not on macOS.

namespace backplane::core {

std::vector<std::string> whole_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry)
    entries.emplace_back(*entry);
  return entries;
}

std::string user_cache_directory() {
  std::string cache = environment("XDG_CACHE_HOME");
  if (cache.starts_with('/')) return cache;
  const std::string home = environment("HOME");
#if defined(__APPLE__)
  return home.empty() ? "" : home + "/Library/Caches";
#else
  return home.empty() ? "" : home + "/.cache";
#endif
}

std::string operating_system() {
  utsname names{};
  uname(&names);
  return std::string(names.sysname) + " " + names.release;
}

}  // namespace backplane::core
