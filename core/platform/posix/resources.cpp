#include "platform/resources.hpp"

#include <dlfcn.h>

#include "platform/file.hpp"

namespace backplane::core {

std::size_t descriptor_count() {
  const auto names = list_directory("/dev/fd");
  return names ? names->size() : 0;
}

bool is_loaded(const char* name) noexcept {
  void* handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
  if (handle == nullptr) {
    dlerror();  // The host is not to find our error there.
    return false;
  }
  dlclose(handle);
  return true;
}

}  // namespace backplane::core
