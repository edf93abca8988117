// An Image, for a system that loads only files with a name.
#include <atomic>
#include <cstdlib>
#include <random>

#include "platform/image.hpp"
#include "platform/library_file.hpp"
#include "platform/private_copy.hpp"
#include "platform/private_file.hpp"
#include "platform/system.hpp"

namespace backplane::core {

struct Image::Shared {
  File file;
  std::uint32_t owner = 0;  ///< The process that made the copy, and so removes it.
};

namespace {

/// A process that ends with a plugin loaded leaves its copy, whose name starts with its number.
void remove_abandoned_copies(const std::string& directory) {
  static std::atomic<bool> done{false};
  if (done.exchange(true)) return;
  for (const std::string& name : list_directory(directory).value_or(std::vector<std::string>())) {
    const auto owner = static_cast<std::uint32_t>(std::strtoul(name.c_str(), nullptr, 10));
    if (owner != 0 && !process_exists(owner)) remove_private_file(concat(directory, '/', name));
  }
}

}  // namespace

std::shared_ptr<const Image> Image::seal(const std::string& path, const File& source) {
  const LibraryFile file = read_library_file(source);
  if (file.with_origin(directory_of(path)) != file) {
    fail(BP_FAILED, "it looks for its libraries relative to its own file");
  }
  const std::string cache = user_cache_directory();
  if (cache.empty()) fail(BP_FAILED, "this user has no cache directory");
  const std::string directory = cache + "/backplane/loaded";
  remove_abandoned_copies(directory);

  // The linker knows a library by its file's name, so no two copies have the same.
  const std::string copy =
      concat(directory, '/', this_process_id(), '-', std::random_device()(), '-', name_of(path));
  try {
    auto image = std::make_shared<Image>(path, write_private_copy(copy, source), false, copy);
    image->source_ = source.identity();
    image->shared_->owner = this_process_id();
    return image;
  } catch (...) {
    remove_private_file(copy);
    throw;
  }
}

Image::Image(std::string path, File file, bool in_place, std::string copy_path)
    : path_(std::move(path)),
      copy_path_(std::move(copy_path)),
      source_(file.identity()),
      in_place_(in_place),
      shared_(new Shared{std::move(file)}),
      file_(&shared_->file) {}

Image::~Image() {
  const bool is_ours = shared_->owner == this_process_id();
  delete shared_;
  if (is_ours) remove_private_file(copy_path_);
}

bool Image::intact() const { return identify(load_name()) == file_->identity(); }

std::string Image::load_name() const { return in_place_ ? path_ : copy_path_; }

}  // namespace backplane::core
