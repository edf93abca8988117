#include "file_bytes.hpp"

#include <backplane/abi/error.hpp>
#include <backplane/abi/path.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "platform/atomic_file.hpp"
#include "platform/file.hpp"

namespace backplane::cli {
namespace {

namespace fs = std::filesystem;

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
  if (!file) {
    const int error = errno;  // Windows has no word for a directory.
    std::error_code ignored;
    fail_to("read", path, fs::is_directory(to_path(path), ignored) ? EISDIR : error);
  }
  if (fs::is_character_file(to_path(path)))
    fail(BP_BAD_FILE, "'", path, "' is a device, not a file");
  const auto check_size = [&](std::uint64_t size) {
    if (size > limit) fail(BP_BAD_FILE, "'", path, "' is over the limit of ", limit >> 20, " MiB");
  };
  const std::uint64_t expected = core::identify(path).value_or(core::FileIdentity()).size;
  check_size(expected);

  std::string bytes;
  bytes.reserve(expected);
  char block[1 << 16];
  while (const std::size_t count = std::fread(block, 1, sizeof block, file.get())) {
    check_size(bytes.size() + count);
    bytes.append(block, count);
  }
  if (std::ferror(file.get()) != 0) fail_to("read", path, errno);
  return bytes;
}

void write_bytes(const std::string& path, std::initializer_list<std::string_view> pieces) {
  // Renaming would replace a pipe, a device or a dangling link instead of writing to it.
  std::error_code ignored;
  if (core::is_file(path) || !fs::exists(fs::symlink_status(to_path(path), ignored))) {
    core::write_atomically(path, {pieces.begin(), pieces.size()});
  } else if (!write_to(path, pieces)) {
    fail_to("write", path, errno);
  }
}

}  // namespace backplane::cli
