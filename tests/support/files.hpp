#pragma once

#include <string>
#include <string_view>

#include "support/system.hpp"

namespace backplane::testing {

std::string this_program();

/// A path in the build tree, such as "bin/backplane", found from the test program's own place.
/// It is spelled as on Linux, and gives the place that the same file has on Windows.
std::string build_path(std::string_view relative);

/// A path in the source tree: where it was at build time, else the working directory.
std::string source_path(std::string_view relative);

std::string read_file(const std::string& path);
/// Makes the parent directories too.
void write_file(const std::string& path, std::string_view bytes);

/// A new directory that is removed, with its contents, when this is destroyed.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  /// The setting with which another process's first directories are those that exist here now.
  static std::string lend_all();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

}  // namespace backplane::testing
