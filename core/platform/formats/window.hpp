#pragma once

#include <bit>
#include <cstring>

#include "platform/library_file.hpp"

namespace backplane::core {

static_assert(std::endian::native == std::endian::little && sizeof(void*) == 8);

inline constexpr std::size_t max_dependencies = 256;

using Cause = LibraryFileError::Kind;

template <class... Parts>
[[noreturn]] void reject(Cause kind, Parts... parts) {
  throw LibraryFileError(kind, concat(parts...));
}

/// Checked reads from a library's file, for the reader of each format. `what` names the part that
/// is read. Whatever does not fit throws a LibraryFileError.
class FileWindow {
 public:
  explicit FileWindow(const ByteSource& source) : source_(source) {}

  std::uint64_t size() const { return source_.size(); }

  /// Refuses a file that is too large, or starts with none of the format's magic numbers.
  void require_format(const char* format, std::initializer_list<std::string_view> magics);
  void require_inside(std::uint64_t offset, std::uint64_t count, const char* what) const;

  /// Valid until the next call. Neighbouring reads share one system call.
  std::string_view bytes(std::uint64_t offset, std::uint64_t count, const char* what);

  template <class T>
  T get(std::uint64_t offset, const char* what) {
    T value;
    std::memcpy(&value, bytes(offset, sizeof value, what).data(), sizeof value);
    return value;
  }

  /// Up to a NUL.
  std::string string_at(std::uint64_t offset);

  /// Adds Backplane's notes among the `count` bytes at `offset`. Zeros may lie between notes.
  void read_notes(std::uint64_t offset, std::uint64_t count, std::uint64_t alignment,
                  std::vector<LibraryFile::Note>& notes);

 private:
  const ByteSource& source_;
  std::string window_;
  std::uint64_t start_ = 0;
  std::uint64_t note_bytes_ = 0;
  std::uint64_t string_bytes_ = 0;
};

}  // namespace backplane::core
