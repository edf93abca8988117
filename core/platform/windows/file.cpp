#include "platform/file.hpp"

#include <algorithm>

#include "platform/windows/win32.hpp"

namespace backplane::core {
namespace {

constexpr std::string_view separators = "/\\";

[[noreturn]] void fail_on(const char* found, DWORD error = GetLastError()) {
  const std::string cause = system_message(error);
  throw FileError(concat(found, " (", cause, ")"), cause);
}

/// Others may still write, rename and delete it. Merely opening a pipe or a device has effects.
Descriptor open_shared(const std::string& path, DWORD access) {
  const std::wstring name = system_path(path);
  if (name.starts_with(LR"(\\.\)")) {
    SetLastError(ERROR_BAD_DEVICE);
    return {};
  }
  return adopt(CreateFileW(name.c_str(), access,
                           FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                           OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

Descriptor open_to_read(const std::string& path) {
  Descriptor descriptor = open_shared(path, GENERIC_READ);
  if (descriptor) return descriptor;
  const DWORD error = GetLastError();
  if (error == ERROR_BAD_DEVICE) throw FileError("a device", "it is not a regular file");
  check_shortage(error, "open " + path);
  const bool is_absent = error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND;
  fail_on(is_absent ? "no file" : "a file that cannot be opened", error);
}

bool is_directory(const BY_HANDLE_FILE_INFORMATION& facts) {
  return (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}

FileIdentity identity_of(const Descriptor& file, const BY_HANDLE_FILE_INFORMATION& facts) {
  const auto whole = [](std::uint64_t high, DWORD low) { return high << 32U | low; };
  // A copy keeps the time of the last write, but not that of the last change.
  FILE_BASIC_INFO times{};
  GetFileInformationByHandleEx(handle_of(file), FileBasicInfo, &times, sizeof times);
  return {facts.dwVolumeSerialNumber, whole(facts.nFileIndexHigh, facts.nFileIndexLow),
          whole(facts.nFileSizeHigh, facts.nFileSizeLow),
          static_cast<std::uint64_t>(times.ChangeTime.QuadPart) * 100};
}

}  // namespace

File::File(const std::string& path) : File(open_to_read(path)) {}

File::File(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
  BY_HANDLE_FILE_INFORMATION facts{};
  if (!GetFileInformationByHandle(handle_of(descriptor_), &facts)) {
    fail_on("a file that cannot be read");
  }
  if (is_directory(facts)) throw FileError("a directory", "it is a directory");
  if (GetFileType(handle_of(descriptor_)) != FILE_TYPE_DISK) {
    throw FileError("a device", "it is not a regular file");
  }
  identity_ = identity_of(descriptor_, facts);
}

std::size_t File::read_into(std::uint64_t offset, void* target, std::size_t count) const {
  std::size_t done = 0;
  for (DWORD got = 1; done < count && got > 0; done += got) {
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(offset + done);
    place.OffsetHigh = static_cast<DWORD>((offset + done) >> 32U);
    const auto wanted = static_cast<DWORD>(std::min<std::size_t>(count - done, 1U << 30U));
    if (!ReadFile(handle_of(descriptor_), static_cast<char*>(target) + done, wanted, &got,
                  &place)) {
      if (GetLastError() == ERROR_HANDLE_EOF) break;
      fail_on("a file that cannot be read");
    }
  }
  return done;
}

std::optional<FileIdentity> identify(const std::string& path) {
  const Descriptor file = open_shared(path, FILE_READ_ATTRIBUTES);
  BY_HANDLE_FILE_INFORMATION facts{};
  if (!file || !GetFileInformationByHandle(handle_of(file), &facts) || is_directory(facts)) {
    return std::nullopt;
  }
  return identity_of(file, facts);
}

std::optional<std::vector<std::string>> list_directory(const std::string& path) {
  WIN32_FIND_DATAW entry{};
  HANDLE first = FindFirstFileW(system_path(path + "/*").c_str(), &entry);
  if (first == INVALID_HANDLE_VALUE) {
    const DWORD error = GetLastError();
    check_shortage(error, "list " + path);
    return std::nullopt;
  }
  const std::unique_ptr<void, decltype([](HANDLE each) { FindClose(each); })> search(first);
  std::vector<std::string> names;
  do {
    std::string name = narrow(entry.cFileName);
    if (name != "." && name != "..") names.push_back(std::move(name));
  } while (FindNextFileW(search.get(), &entry));
  std::ranges::sort(names);
  return names;
}

void make_directories(const std::string& path) {
  const std::wstring name = system_path(path);
  if (CreateDirectoryW(name.c_str(), nullptr) || GetLastError() != ERROR_PATH_NOT_FOUND) return;
  if (directory_of(path) == path) return;
  make_directories(directory_of(path));
  CreateDirectoryW(name.c_str(), nullptr);
}

std::string real_path(const std::string& path, std::error_code& error) {
  const Descriptor file = open_shared(path, FILE_READ_ATTRIBUTES);
  error.assign(file ? 0 : static_cast<int>(GetLastError()), std::system_category());
  if (!file) return path;
  const std::wstring real = text_from([&](wchar_t* text, DWORD size) {
    return GetFinalPathNameByHandleW(handle_of(file), text, size, 0);
  });
  // Some drivers of RAM disks and shared folders cannot tell.
  return real.empty() ? absolute_path(path) : portable_path(real);
}

std::string absolute_path(const std::string& path) {
  std::string full = portable_path(system_path(path));
  if (full.ends_with('/') && !full.ends_with(":/")) full.pop_back();
  return full;
}

bool is_absolute(std::string_view path) {
  const auto has_separator = [&](std::size_t at) {
    return path.find_first_of(separators, at) == at;
  };
  return (has_separator(0) && has_separator(1)) || (has_separator(2) && path[1] == ':');
}

std::string directory_of(const std::string& path) {
  return path.substr(0, path.find_last_of(separators));
}

std::string_view name_of(std::string_view path) {
  return path.substr(path.find_last_of(separators) + 1);
}

}  // namespace backplane::core
