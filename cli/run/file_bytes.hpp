#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace backplane::cli {

/// Reads a whole file or pipe, and refuses one of more than `limit` bytes.
std::string read_bytes(const std::string& path, std::uint64_t limit);

/// Writes the pieces, one after the other. A regular file is replaced only once all is written.
void write_bytes(const std::string& path, std::initializer_list<std::string_view> pieces);

}  // namespace backplane::cli
