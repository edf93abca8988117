#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "platform/posix/dialect.hpp"

namespace backplane::core {

Descriptor nameless_memory(std::size_t bytes) {
  Descriptor file(memfd_create("backplane-shared", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return {};
  }
  return file;
}

}  // namespace backplane::core
