#include "platform/private_copy.hpp"

#include "platform/windows/win32.hpp"

namespace backplane::core {

File write_private_copy(const std::string& path, const File& source) {
  make_directories(directory_of(path));
  const std::wstring name = system_path(path);
  {
    const Descriptor copy = adopt(CreateFileW(name.c_str(), GENERIC_WRITE, 0, nullptr, CREATE_NEW,
                                              FILE_ATTRIBUTE_TEMPORARY, nullptr));
    if (!copy) fail_system(BP_FAILED, "create", path);
    constexpr std::size_t chunk = 1U << 20U;
    for (std::uint64_t done = 0; done < source.size(); done += chunk) {
      if (!write_all(copy, source.read(done, chunk))) fail_system(BP_FAILED, "write", path);
    }
  }
  // While this is open, nobody can write, rename or delete the file.
  Descriptor held = adopt(
      CreateFileW(name.c_str(), GENERIC_READ, FILE_SHARE_READ, nullptr, OPEN_EXISTING, 0, nullptr));
  if (!held) fail_system(BP_FAILED, "open", path);
  return File(std::move(held));
}

std::uint32_t this_process_id() { return GetCurrentProcessId(); }

bool process_exists(std::uint32_t id) {
  const Descriptor process = adopt(OpenProcess(SYNCHRONIZE, FALSE, id));
  if (!process) return GetLastError() == ERROR_ACCESS_DENIED;
  return WaitForSingleObject(handle_of(process), 0) == WAIT_TIMEOUT;
}

}  // namespace backplane::core
