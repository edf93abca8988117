#include "platform/shared_memory.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <backplane/abi/error.hpp>

#include "platform/posix/dialect.hpp"
#include "platform/posix/system_error.hpp"

namespace backplane::core {
namespace {

[[noreturn]] void refuse(std::size_t bytes, const std::string& cause) {
  fail(BP_OUT_OF_MEMORY, "cannot share ", bytes, " bytes between processes: ", cause);
}

Descriptor create(std::size_t bytes) {
  // Past this limit ftruncate would not only fail, but raise SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    refuse(bytes, "that is over the limit on a file's size (ulimit -f)");
  }
  Descriptor file = nameless_memory(bytes);
  if (!file) refuse(bytes, last_system_error());
  return file;
}

}  // namespace

SharedMemory::SharedMemory(std::size_t bytes)
    : descriptor_(create(bytes)), data_(map(descriptor_, bytes)), size_(bytes) {}

SharedMemory::~SharedMemory() { unmap(data_, size_); }

std::byte* SharedMemory::map(const Descriptor& descriptor, std::size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor.get(), 0);
  if (data == MAP_FAILED) refuse(bytes, last_system_error());
  return static_cast<std::byte*>(data);
}

void SharedMemory::unmap(void* data, std::size_t bytes) { munmap(data, bytes); }

}  // namespace backplane::core
