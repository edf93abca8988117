// What system.hpp and terminal.hpp promise that is the same everywhere.
#include <algorithm>

#include "platform/system.hpp"
#include "platform/terminal.hpp"

namespace backplane::core {
namespace {

/// A set is what stands between brackets, such as "a-c" or "!0".
bool is_in_set(std::string_view set, char letter) {
  const bool negated = set.starts_with('!') || set.starts_with('^');
  for (set.remove_prefix(negated ? 1 : 0); !set.empty();) {
    const std::size_t length = set.size() >= 3 && set[1] == '-' ? 3 : 1;
    if (set[0] <= letter && letter <= set[length - 1]) return !negated;
    set.remove_prefix(length);
  }
  return negated;
}

/// The length of the pattern's first item, if that matches the letter, or else 0.
std::size_t match_letter(std::string_view pattern, char letter) {
  if (pattern.empty()) return 0;
  if (const std::size_t end = pattern.find(']', 2); pattern[0] == '[' && end != pattern.npos) {
    return is_in_set(pattern.substr(1, end - 1), letter) ? end + 1 : 0;
  }
  return pattern[0] == '?' || pattern[0] == letter ? 1 : 0;
}

}  // namespace

bool matches_leading_part(const std::string& pattern, const std::string& path) {
  // After a mismatch, the latest star takes one more letter.
  std::size_t after_star = std::string::npos;
  std::size_t star_end = 0;
  for (std::size_t item = 0, at = 0;;) {
    if (item == pattern.size() && (at == path.size() || path[at] == '/')) return true;
    if (pattern[item] == '*') {
      after_star = ++item;
      star_end = at;
    } else if (at == path.size()) {
      return false;
    } else if (const auto length = match_letter(std::string_view(pattern).substr(item), path[at])) {
      item += length;
      ++at;
    } else if (after_star != std::string::npos) {
      item = after_star;
      at = ++star_end;
    } else {
      return false;
    }
  }
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string join(const std::vector<std::string>& pieces, std::string_view separator) {
  std::string text;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) text += separator;
    text += piece;
  }
  return text;
}

const char* this_architecture() {
#if defined(__x86_64__)
  return "x86_64";
#elif defined(__aarch64__)
  return "aarch64";
#elif defined(__riscv)
  return "riscv64";
#elif defined(__powerpc64__)
  return "ppc64le";
#else
#error "Name this architecture here and in the reader of its libraries"
#endif
}

}  // namespace backplane::core
