#include "doctor/page.hpp"

#include <algorithm>

#include "text.hpp"

namespace backplane::cli {
namespace {

constexpr std::size_t columns = 100;

/// How much of the text goes on a line. Counting bytes errs on the short side.
std::size_t line_length(std::string_view text, std::size_t room) {
  if (text.size() <= room) return text.size();
  if (const std::size_t space = text.rfind(' ', room); space != text.npos && space > 0)
    return space;
  const std::size_t slash = text.rfind('/', room - 1);
  if (slash != text.npos && slash > room / 2) return slash + 1;
  while ((static_cast<unsigned char>(text[room]) & 0xC0U) == 0x80U) --room;
  return room;
}

}  // namespace

void Page::heading(std::string_view text) {
  if (!text_.empty()) text_ += '\n';
  entry(0, "", 0, text, Tone::plain, Tone::heading);
}

void Page::entry(std::size_t indent, std::string_view label, std::size_t label_width,
                 std::string_view text, Tone label_tone, Tone text_tone) {
  const std::string shown_label = printable(label.substr(0, label_width));
  const std::string shown = printable(text);
  const std::size_t margin = indent + std::max(label_width, shown_label.size());
  text_.append(indent, ' ');
  paint(shown_label, label_tone);
  std::size_t padding = margin - indent - shown_label.size();
  for (std::string_view rest = shown; !rest.empty(); padding = margin) {
    const std::size_t length = line_length(rest, columns - margin);
    text_.append(padding, ' ');
    paint(rest.substr(0, length), text_tone);
    rest.remove_prefix(length);
    if (rest.starts_with(' ')) rest.remove_prefix(1);
    if (!rest.empty()) text_ += '\n';
  }
  text_ += '\n';
}

void Page::paint(std::string_view text, Tone tone) {
  constexpr const char* escapes[] = {"", "\x1b[1m", "\x1b[32m", "\x1b[31m", "\x1b[2m"};
  const bool painted = colour_ && tone != Tone::plain && !text.empty();
  if (painted) text_ += escapes[static_cast<int>(tone)];
  text_ += text;
  if (painted) text_ += "\x1b[0m";
}

}  // namespace backplane::cli
