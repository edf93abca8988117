#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <backplane/abi/error.hpp>
#include <random>

#include "platform/posix/dialect.hpp"

namespace backplane::core {

// The size cannot be sealed here, but macOS lets it be set only once.
Descriptor nameless_memory(std::size_t bytes) {
  const std::string name = concat("/bp-", getpid(), '-', std::random_device()());
  Descriptor file(shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  if (!file || shm_unlink(name.c_str()) != 0 ||
      ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    return {};
  }
  return file;
}

}  // namespace backplane::core
