// Files and paths. Whatever opens one throws a Shortage if it cannot for want of a descriptor.
// Paths are UTF-8. On Windows they may have any length, and those given back have forward slashes.
#pragma once

#include <backplane/abi/error.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "platform/descriptor.hpp"

namespace backplane::core {

/// Differs after a file was replaced or written to.
struct FileIdentity {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::uint64_t changed_ns = 0;

  bool operator==(const FileIdentity&) const = default;
};

/// Its message says what was found in place of a readable file, such as "a directory".
class FileError : public Error {
 public:
  FileError(const std::string& found, std::string cause)
      : Error(BP_BAD_FILE, found), cause_(std::move(cause)) {}
  /// The same as a clause that can follow "cannot read PATH: ".
  const std::string& cause() const { return cause_; }

 private:
  std::string cause_;
};

/// Bytes that can be read at any offset.
class ByteSource {
 public:
  virtual std::uint64_t size() const = 0;
  /// Gives fewer bytes only at the end.
  virtual std::string read(std::uint64_t offset, std::size_t count) const = 0;

 protected:
  ~ByteSource() = default;
};

/// An open regular file. It is never mapped, since a mapping of a shrinking file raises SIGBUS.
class File final : public ByteSource {
 public:
  /// Throws a FileError. Pipes and devices are never opened.
  explicit File(const std::string& path);
  explicit File(Descriptor descriptor);

  std::uint64_t size() const override { return identity_.size; }
  std::string read(std::uint64_t offset, std::size_t count) const override;
  /// Gives the number of bytes read, which is less than `count` only at the end.
  std::size_t read_into(std::uint64_t offset, void* target, std::size_t count) const;

  const FileIdentity& identity() const { return identity_; }
  int descriptor() const { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
  FileIdentity identity_;
};

/// Nothing, unless the path leads to a regular file.
std::optional<FileIdentity> identify(const std::string& path);
inline bool is_file(const std::string& path) { return identify(path).has_value(); }

/// The names in a directory, sorted by their bytes. Nothing if it is unreadable.
std::optional<std::vector<std::string>> list_directory(const std::string& path);

/// With every link resolved; the path itself if it leads nowhere.
std::string real_path(const std::string& path);
std::string real_path(const std::string& path, std::error_code& error);
std::string absolute_path(const std::string& path);
/// Whether it means the same in any working directory.
bool is_absolute(std::string_view path);
std::string directory_of(const std::string& path);
std::string_view name_of(std::string_view path);

}  // namespace backplane::core
