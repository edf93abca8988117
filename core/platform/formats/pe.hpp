// Windows's libraries. Both readers keep read_library_file's promises.
#pragma once

#include "platform/library_file.hpp"

namespace backplane::core {

LibraryFile read_pe_file(const ByteSource& source);

struct PeImport {
  std::string library;
  std::vector<std::string> symbols;  ///< Those that are imported by name.
};

/// What Windows binds when it loads the file, and so without what is loaded on first use.
std::vector<PeImport> read_pe_imports(const ByteSource& source);

}  // namespace backplane::core
