#include "platform/private_file.hpp"

#include "platform/windows/win32.hpp"

namespace backplane::core {

// A file takes its permissions from its directory, and the user's profile admits no other user.
bool is_private(const File& file) {
  constexpr DWORD room = 512;
  alignas(void*) std::byte security[room], ours[room];
  HANDLE opened = nullptr;
  if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened)) return false;
  const Descriptor token = adopt(opened);
  DWORD size = 0;
  PSID owner = nullptr;
  BOOL defaulted = FALSE;
  if (!GetKernelObjectSecurity(handle_of(file.descriptor()), OWNER_SECURITY_INFORMATION, security,
                               room, &size) ||
      !GetSecurityDescriptorOwner(security, &owner, &defaulted) || owner == nullptr) {
    return false;
  }
  // What an elevated process makes belongs to the administrators, and not to its user.
  return (GetTokenInformation(opened, TokenUser, ours, room, &size) &&
          EqualSid(owner, reinterpret_cast<const TOKEN_USER*>(ours)->User.Sid)) ||
         (GetTokenInformation(opened, TokenOwner, ours, room, &size) &&
          EqualSid(owner, reinterpret_cast<const TOKEN_OWNER*>(ours)->Owner));
}

void write_private_file(const std::string& path, std::string_view text) {
  make_directories(directory_of(path));
  remove_private_file(path);
  const Descriptor file = adopt(CreateFileW(system_path(path).c_str(), GENERIC_WRITE, 0, nullptr,
                                            CREATE_NEW, FILE_ATTRIBUTE_NORMAL, nullptr));
  if (file) write_all(file, text);
}

void remove_private_file(const std::string& path) noexcept {
  capture_status([&] { DeleteFileW(system_path(path).c_str()); }, [](const char*) {});
}

}  // namespace backplane::core
