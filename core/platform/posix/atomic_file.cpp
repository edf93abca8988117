#include "platform/atomic_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <backplane/abi/error.hpp>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>

namespace backplane::core {
namespace {

namespace fs = std::filesystem;

void require(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// A write past the process's limit raises SIGXFSZ, which would end the host.
void require_within_size_limit(Span<const std::string_view> pieces) {
  rlim_t bytes = 0;
  for (const std::string_view piece : pieces) bytes += piece.size();
  rlimit limit{};
  require(::getrlimit(RLIMIT_FSIZE, &limit) == 0);
  if (bytes > limit.rlim_cur) throw std::system_error(EFBIG, std::generic_category());
}

void write_new_file(const fs::path& path, Span<const std::string_view> pieces) {
  require_within_size_limit(pieces);
  const std::unique_ptr<std::FILE, Close> file(std::fopen(path.c_str(), "wbxe"));
  require(file != nullptr);
  for (const std::string_view piece : pieces) {
    require(piece.empty() || std::fwrite(piece.data(), piece.size(), 1, file.get()) == 1);
  }
  require(std::fflush(file.get()) == 0 && ::fsync(::fileno(file.get())) == 0);
#if defined(F_FULLFSYNC)
  ::fcntl(::fileno(file.get()), F_FULLFSYNC);  // On macOS, fsync stops at the drive's cache.
#endif
}

/// Makes a rename last. Not every file system can, and either file is whole, so it may fail.
void sync_directory(const fs::path& directory) {
  const int descriptor = ::open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

}  // namespace

void write_atomically(const std::string& path, Span<const std::string_view> pieces) {
  fs::path partial;
  try {
    // Through a symbolic link, it is the file that is replaced and not the link.
    const fs::path target = fs::weakly_canonical(fs::absolute(path));
    const fs::file_status old = fs::status(target);
    if (fs::exists(old) && !fs::is_regular_file(old)) {
      fail(BP_BAD_FILE, "cannot write ", path, ": it exists and is not a regular file");
    }
    partial = concat(target.string(), '.', std::random_device()(), ".partial");
    write_new_file(partial, pieces);
    if (fs::exists(old)) fs::permissions(partial, old.permissions());
    fs::rename(partial, target);
    sync_directory(target.parent_path());
  } catch (const std::system_error& error) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    fail(BP_BAD_FILE, "cannot write ", path, ": ", error.code().message(),
         "; any earlier file of that name is unchanged");
  }
}

}  // namespace backplane::core
