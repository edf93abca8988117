#include "platform/file.hpp"

#include <algorithm>

namespace backplane::core {

std::string File::read(std::uint64_t offset, std::size_t count) const {
  std::string bytes(offset < size() ? std::min<std::uint64_t>(count, size() - offset) : 0, '\0');
  bytes.resize(read_into(offset, bytes.data(), bytes.size()));
  return bytes;
}

std::string real_path(const std::string& path) {
  std::error_code ignored;
  return real_path(path, ignored);
}

}  // namespace backplane::core
