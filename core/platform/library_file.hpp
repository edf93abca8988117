#pragma once

#include <backplane/abi/error.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "platform/file.hpp"

namespace backplane::core {

/// How the names of this system's libraries end.
extern const char* const library_suffix;
/// Their format: "ELF", "PE" or "Mach-O".
extern const char* const library_format;

/// What a shared library says about itself.
struct LibraryFile {
  struct Note {
    std::uint32_t type = 0;
    std::string text;
    bool operator==(const Note&) const = default;
  };

  std::string architecture;             ///< Such as "x86_64".
  std::vector<Note> notes;              ///< Backplane's own.
  std::vector<std::string> needed;      ///< The libraries that it links.
  std::string search_path;              ///< Where it looks for them, with colons between.
  bool search_path_first = false;       ///< Whether that comes before the environment's.
  std::vector<std::string> c_versions;  ///< The C library's releases whose symbols it uses.
  bool executable_stack = false;  ///< Whether loading it makes every thread's stack executable.

  /// What a copy says that has been told the directory `origin` as its own.
  LibraryFile with_origin(const std::string& origin) const;
  bool operator==(const LibraryFile&) const = default;
};

/// The message says what the file is instead of a whole library.
class LibraryFileError : public Error {
 public:
  enum class Kind { not_a_library, truncated, damaged, foreign, too_large };

  LibraryFileError(Kind cause, const std::string& found) : Error(BP_BAD_FILE, found), kind(cause) {}

  Kind kind;
};

inline constexpr std::uint64_t max_library_file_size = std::uint64_t{4} << 30U;

/// Reads a library of this system's format.
/// Executes nothing, trusts no size, and proves that the file is as long as its headers say.
LibraryFile read_library_file(const ByteSource& source);

}  // namespace backplane::core
