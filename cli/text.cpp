#include "text.hpp"

#include <bit>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "platform/terminal.hpp"

namespace backplane::cli {
namespace {

bool is_harmless(char32_t code) {
  const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return !control && !reorders;
}

/// The character that starts the text, and its length in bytes, which is 0 unless it is UTF-8.
std::pair<char32_t, std::size_t> decode_utf8(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  if (length == 0) return {first, 1};
  if (length == 1 || length > 4 || length > text.size()) return {};
  char32_t code = first & 0x7FU >> length;
  for (const unsigned char next : text.substr(1, length - 1)) {
    if (next >> 6U != 2) return {};
    code = code << 6U | (next & 0x3FU);
  }
  constexpr char32_t least[] = {0x80, 0x800, 0x10000};
  if (code < least[length - 2] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return {};
  return {code, length};
}

std::string escaped(std::string_view text, bool keep_lines) {
  std::string result;
  while (!text.empty()) {
    const auto [code, length] = decode_utf8(text);
    if (length > 0 && (is_harmless(code) || (keep_lines && code == '\n'))) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      char hex[5];
      std::snprintf(hex, sizeof hex, "\\x%02x", static_cast<unsigned char>(text.front()));
      result += hex;
      text.remove_prefix(1);
    }
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return escaped(text, false); }

std::string printable_lines(std::string_view text) { return escaped(text, true); }

bool wants_colour(std::FILE* stream) {
  const char* refused = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return core::is_terminal(stream) && (refused == nullptr || *refused == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void note(std::string_view text) {
  std::fprintf(stderr, "backplane: note: %s\n", printable(text).c_str());
}

void print_json(const nlohmann::ordered_json& result) {
  std::puts(result.dump(2, ' ', false, nlohmann::ordered_json::error_handler_t::replace).c_str());
}

}  // namespace backplane::cli
