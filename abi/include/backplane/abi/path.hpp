#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace backplane {

/// Paths are UTF-8 throughout. On Windows, std::filesystem would take a string for other text.
inline std::filesystem::path to_path(std::string_view utf8) {
#if defined(_WIN32) && defined(__cpp_char8_t)
  return std::u8string(utf8.begin(), utf8.end());
#elif defined(_WIN32)
  return std::filesystem::u8path(utf8);
#else
  return utf8;
#endif
}

inline std::string to_utf8(const std::filesystem::path& path) {
  const auto text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace backplane
