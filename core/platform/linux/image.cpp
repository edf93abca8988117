#include "platform/image.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>

#include "platform/library.hpp"
#include "platform/linux/elf.hpp"
#include "platform/posix/system_error.hpp"
#include "platform/resources.hpp"

namespace backplane::core {

/// The linker knows a sealed copy by its descriptor's number. If a library cannot be unmapped, that
/// number must never name another plugin, so the copy is kept, and serves the same file again.
struct Image::Shared {
  File file;
  std::string name;  ///< The latest that was given to the linker.
  FileIdentity source;
  bool kept = false;
  Shared* next = nullptr;

  static inline std::atomic<Shared*> first_kept{nullptr};
};

namespace {

/// Not by way of /proc/self, which a debugger or a symbolizer would take to mean itself.
std::string name_of_descriptor(int descriptor) {
  return concat(real_path("/proc/self"), "/fd/", descriptor);
}

/// The linker would expand it, and has no way to quote it.
bool has_linker_token(const std::string& path) {
  for (const char* token : {"${", "$ORIGIN", "$LIB", "$PLATFORM"}) {
    if (path.find(token) != std::string::npos) return true;
  }
  return false;
}

void write_at(const Descriptor& file, std::uint64_t offset, std::string_view bytes) {
  // Writing past this limit would raise SIGXFSZ in the host.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < offset + bytes.size()) {
    fail(BP_FAILED, "the process may write no file larger than ", limit.rlim_cur, " bytes");
  }
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written =
        pwrite(file.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno != EINTR) fail_system(BP_FAILED, "write the plugin's copy");
    if (written > 0) done += static_cast<std::size_t>(written);
  }
}

File sealed_copy(const std::string& path, const File& source) {
  const std::string origin = directory_of(path);
  const std::vector<Patch> patches = patches_for_origin(source, origin);
  if (!patches.empty() && (origin.find(':') != origin.npos || has_linker_token(origin))) {
    fail(BP_FAILED, "a run path cannot spell the name of its directory");
  }
  constexpr std::size_t max_label_length = 200;
  const std::string label(name_of(path).substr(0, max_label_length));
  Descriptor copy(memfd_create(label.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!copy) fail_system(BP_FAILED, "copy the plugin to memory");
  constexpr std::size_t chunk = 64U << 10U;
  for (std::uint64_t done = 0; done < source.size(); done += chunk) {
    write_at(copy, done, source.read(done, chunk));
  }
  for (const Patch& patch : patches) write_at(copy, patch.offset, patch.bytes);
  if (fcntl(copy.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    fail_system(BP_FAILED, "seal the plugin's copy");
  }
  if (!is_file(name_of_descriptor(copy.get()))) fail(BP_FAILED, "/proc is not mounted");
  return File(std::move(copy));
}

}  // namespace

std::shared_ptr<const Image> Image::seal(const std::string& path, const File& source) {
  for (Shared* kept = Shared::first_kept; kept != nullptr; kept = kept->next) {
    if (kept->source == source.identity()) {
      return std::shared_ptr<const Image>(new Image(path, source.identity(), kept));
    }
  }
  auto image = std::make_shared<Image>(path, sealed_copy(path, source), false);
  image->source_ = image->shared_->source = source.identity();
  return image;
}

Image::Image(std::string path, const FileIdentity& source, Shared* shared)
    : path_(std::move(path)),
      source_(source),
      in_place_(false),
      shared_(shared),
      file_(&shared->file) {}

Image::Image(std::string path, File file, bool in_place, std::string copy_path)
    : path_(std::move(path)),
      copy_path_(std::move(copy_path)),
      source_(file.identity()),
      in_place_(in_place) {
  shared_ = new Shared{std::move(file), "", source_};
  file_ = &shared_->file;
}

Image::~Image() {
  if (shared_->kept) return;
  if (shared_->name.empty() || !is_loaded(shared_->name.c_str())) {
    delete shared_;
    return;
  }
  shared_->kept = true;
  shared_->next = Shared::first_kept;
  while (!Shared::first_kept.compare_exchange_weak(shared_->next, shared_)) {
  }
}

bool Image::intact() const { return !in_place_ || identify(path_) == source_; }

std::string Image::load_name() const {
  if (shared_->kept) return shared_->name;
  // A forked child has a name of its own for the descriptor.
  if (!in_place_ || has_linker_token(path_)) {
    return shared_->name = name_of_descriptor(file_->descriptor());
  }
  if (!is_loaded(path_.c_str())) return path_;
  // The linker would hand back whatever it once loaded from this path, though another file may have
  // been renamed over it since. So spell the path in a way that is particular to this inode.
  std::string name = directory_of(path_) + "/";
  for (std::uint64_t bits = source_.inode; bits != 0; bits >>= 1U) name += bits & 1U ? "./" : "/";
  return name.append(name_of(path_));
}

}  // namespace backplane::core
