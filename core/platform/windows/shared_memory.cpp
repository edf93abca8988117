#include "platform/shared_memory.hpp"

#include <backplane/abi/error.hpp>

#include "platform/windows/win32.hpp"

namespace backplane::core {
namespace {

[[noreturn]] void refuse_to_share(std::size_t bytes) {
  const std::string cause = system_message();
  fail(BP_OUT_OF_MEMORY, "cannot share ", bytes, " bytes between processes: ", cause);
}

Descriptor create_section(std::size_t bytes) {
  Descriptor section = adopt(CreateFileMappingW(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE,
                                                static_cast<DWORD>(bytes >> 32U),
                                                static_cast<DWORD>(bytes), nullptr));
  if (!section) refuse_to_share(bytes);
  return section;
}

}  // namespace

SharedMemory::SharedMemory(std::size_t bytes)
    : descriptor_(create_section(bytes)), data_(map(descriptor_, bytes)), size_(bytes) {}

SharedMemory::~SharedMemory() { unmap(data_, size_); }

std::byte* SharedMemory::map(const Descriptor& descriptor, std::size_t bytes) {
  void* data = MapViewOfFile(handle_of(descriptor), FILE_MAP_READ | FILE_MAP_WRITE, 0, 0, bytes);
  if (data == nullptr) refuse_to_share(bytes);
  return static_cast<std::byte*>(data);
}

void SharedMemory::unmap(void* data, std::size_t /*bytes*/) { UnmapViewOfFile(data); }

}  // namespace backplane::core
