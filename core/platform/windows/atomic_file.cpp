#include "platform/atomic_file.hpp"

#include <backplane/abi/error.hpp>
#include <random>

#include "platform/file.hpp"
#include "platform/windows/win32.hpp"

namespace backplane::core {
namespace {

bool write_new_file(const std::wstring& path, Span<const std::string_view> pieces) {
  const Descriptor file = adopt(CreateFileW(path.c_str(), GENERIC_WRITE, 0, nullptr, CREATE_NEW,
                                            FILE_ATTRIBUTE_NORMAL, nullptr));
  if (!file) return false;
  for (const std::string_view piece : pieces) {
    if (!write_all(file, piece)) return false;
  }
  return FlushFileBuffers(handle_of(file)) != 0;
}

/// A file cannot be replaced while it is open, as a virus scanner or a reader may have it briefly.
bool replace(const std::wstring& target, const std::wstring& source) {
  constexpr DWORD flags = MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH;
  for (DWORD pause_ms = 1; !MoveFileExW(source.c_str(), target.c_str(), flags); pause_ms *= 2) {
    const DWORD error = GetLastError();
    const bool may_pass = error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION;
    if (!may_pass || pause_ms > 1024) return false;
    Sleep(pause_ms);
  }
  return true;
}

}  // namespace

void write_atomically(const std::string& path, Span<const std::string_view> pieces) {
  // Through a symbolic link, it is the file that is replaced and not the link.
  const std::string real = real_path(path);
  const std::wstring target = system_path(real);
  const bool is_device = target.starts_with(LR"(\\.\)");
  if (is_device ||
      (GetFileAttributesW(target.c_str()) != INVALID_FILE_ATTRIBUTES && !is_file(real))) {
    fail(BP_BAD_FILE, "cannot write ", path, ": it exists and is not a regular file");
  }
  const std::wstring partial = system_path(concat(real, '.', std::random_device()(), ".partial"));
  if (write_new_file(partial, pieces) && replace(target, partial)) return;
  const DWORD error = GetLastError();
  DeleteFileW(partial.c_str());
  fail(BP_BAD_FILE, "cannot write ", path, ": ", system_message(error),
       "; any earlier file of that name is unchanged");
}

}  // namespace backplane::core
