#include "file_bytes.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <backplane/abi/error.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

namespace backplane::cli {
namespace {

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

[[noreturn]] void fail_to(const char* verb, const std::string& path, int error) {
  fail(BP_BAD_FILE, "cannot ", verb, " '", path, "': ", std::strerror(error));
}

bool write_to(const std::string& path, std::initializer_list<std::string_view> pieces) {
  File file(std::fopen(path.c_str(), "wb"));
  if (!file) return false;
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file.get()) != 1) return false;
  }
  return std::fclose(file.release()) == 0;
}

}  // namespace

std::string read_bytes(const std::string& path, std::uint64_t limit) {
  const File file(std::fopen(path.c_str(), "rb"));
  struct stat status {};
  if (!file || fstat(fileno(file.get()), &status) != 0) fail_to("read", path, errno);
  if (S_ISCHR(status.st_mode)) fail(BP_BAD_FILE, "'", path, "' is a device, not a file");
  const auto check_size = [&](std::uint64_t size) {
    if (size > limit) fail(BP_BAD_FILE, "'", path, "' is over the limit of ", limit >> 20, " MiB");
  };
  check_size(static_cast<std::uint64_t>(status.st_size));

  std::string bytes;
  bytes.reserve(static_cast<std::size_t>(status.st_size));
  char block[1 << 16];
  while (const std::size_t count = std::fread(block, 1, sizeof block, file.get())) {
    check_size(bytes.size() + count);
    bytes.append(block, count);
  }
  if (std::ferror(file.get()) != 0) fail_to("read", path, errno);
  return bytes;
}

void write_bytes(const std::string& path, std::initializer_list<std::string_view> pieces) {
  // Renaming would replace a link, a pipe or a device instead of writing to it.
  struct stat status {};
  if (lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    if (!write_to(path, pieces)) fail_to("write", path, errno);
    return;
  }
  const std::string draft = concat(path, ".", getpid(), ".part");
  if (write_to(draft, pieces) && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int error = errno;
  std::remove(draft.c_str());
  fail_to("write", path, error);
}

}  // namespace backplane::cli
