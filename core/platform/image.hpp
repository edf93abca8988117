#pragma once

#include <memory>
#include <string>

#include "platform/file.hpp"

namespace backplane::core {

/// The bytes of a plugin that are vetted and then loaded. It must outlive the loaded library.
class Image {
 public:
  /// A copy that nothing changes, and that still finds the libraries beside `path`. Linux has it in
  /// memory, and other systems in the user's cache directory.
  /// Throws BP_FAILED if the system allows none.
  static std::shared_ptr<const Image> seal(const std::string& path, const File& source);

  /// `file` is a sealed copy or, with `in_place`, the file at `path` itself.
  Image(std::string path, File file, bool in_place, std::string copy_path = {});
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;
  ~Image();

  const std::string& path() const { return path_; }
  const File& file() const { return *file_; }
  /// Empty unless it is a copy on the disk.
  const std::string& copy_path() const { return copy_path_; }
  bool in_place() const { return in_place_; }
  /// Of the file at `path`, when the image was made.
  const FileIdentity& source() const { return source_; }

  /// False if a file that is to be loaded in place has been replaced or written to.
  bool intact() const;
  /// What to give the dynamic linker, so that it takes these bytes and no others. Calls on one
  /// image must not overlap.
  std::string load_name() const;

 private:
  struct Shared;
  Image(std::string path, const FileIdentity& source, Shared* shared);

  std::string path_;
  std::string copy_path_;
  FileIdentity source_;
  bool in_place_;
  Shared* shared_;
  const File* file_;
};

}  // namespace backplane::core
