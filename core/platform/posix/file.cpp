#include "platform/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <backplane/abi/error.hpp>
#include <climits>
#include <filesystem>
#include <memory>

#include "platform/posix/system_error.hpp"

namespace backplane::core {
namespace {

FileIdentity identity_of(const struct stat& status) {
#if defined(__APPLE__)
  const timespec time = status.st_ctimespec;
#else
  const timespec time = status.st_ctim;
#endif
  const auto changed = static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000U +
                       static_cast<std::uint64_t>(time.tv_nsec);
  return {static_cast<std::uint64_t>(status.st_dev), status.st_ino,
          static_cast<std::uint64_t>(status.st_size), changed};
}

[[noreturn]] void fail_on(const char* found, const std::string& cause = last_system_error()) {
  throw FileError(concat(found, " (", cause, ")"), cause);
}

void require_regular(const struct stat& status) {
  if (S_ISREG(status.st_mode)) return;
  if (S_ISDIR(status.st_mode)) throw FileError("a directory", "it is a directory");
  throw FileError(S_ISFIFO(status.st_mode)   ? "a named pipe"
                  : S_ISSOCK(status.st_mode) ? "a socket"
                                             : "a device",
                  "it is not a regular file");
}

Descriptor open_regular(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    const std::string cause = last_system_error();
    const bool link = lstat(path.c_str(), &status) == 0;
    fail_on(link ? "a link that leads nowhere" : "no file", cause);
  }
  require_regular(status);
  // Without O_NONBLOCK, a pipe that took the file's place just now would block.
  Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (descriptor) return descriptor;
  check_shortage("open " + path);
  fail_on("a file that cannot be opened");
}

}  // namespace

File::File(const std::string& path) : File(open_regular(path)) {}

File::File(Descriptor descriptor) : descriptor_(std::move(descriptor)) {
  struct stat status {};
  if (fstat(descriptor_.get(), &status) != 0) fail_on("a file that cannot be read");
  require_regular(status);
  identity_ = identity_of(status);
}

std::size_t File::read_into(std::uint64_t offset, void* target, std::size_t count) const {
  std::size_t done = 0;
  while (done < count) {
    const ssize_t got =
        pread(descriptor(), static_cast<char*>(target) + done,
              std::min<std::size_t>(count - done, INT_MAX), static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got > 0) {
      done += static_cast<std::size_t>(got);
    } else if (errno != EINTR) {
      fail_on("a file that cannot be read");
    }
  }
  return done;
}

std::optional<FileIdentity> identify(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return identity_of(status);
}

std::optional<std::vector<std::string>> list_directory(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
  if (!directory) {
    check_shortage("list " + path);
    return std::nullopt;
  }
  std::vector<std::string> names;
  while (const dirent* entry = readdir(directory.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string real_path(const std::string& path, std::error_code& error) {
  char resolved[PATH_MAX];
  const bool found = realpath(path.c_str(), resolved) != nullptr;
  error.assign(found ? 0 : errno, std::generic_category());
  return found ? resolved : path;
}

std::string absolute_path(const std::string& path) {
  std::filesystem::path result;
  for (const auto& part : std::filesystem::absolute(path)) {
    if (!part.empty() && part != ".") result /= part;
  }
  return result;
}

bool is_absolute(std::string_view path) { return path.starts_with('/'); }

std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

std::string_view name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace backplane::core
