#pragma once

#include "platform/library_file.hpp"

namespace backplane::core {

/// Reads a library or bundle of macOS, with read_library_file's promises. Of a universal file it
/// reads the part for `architecture`, or else the first.
LibraryFile read_mach_o_file(const ByteSource& source, std::string_view architecture);

}  // namespace backplane::core
