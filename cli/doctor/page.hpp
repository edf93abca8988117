#pragma once

#include <string>
#include <string_view>

namespace backplane::cli {

/// Labelled lines that wrap at 100 columns. Whatever is given is made safe for a terminal.
class Page {
 public:
  enum class Tone { plain, heading, good, bad, faint };

  explicit Page(bool colour) : colour_(colour) {}

  /// After a blank line.
  void heading(std::string_view text);
  /// The text starts `label_width` columns after the indent, and wraps to there. Only a word that
  /// is longer than a line, such as a path, is ever broken.
  void entry(std::size_t indent, std::string_view label, std::size_t label_width,
             std::string_view text, Tone label_tone = Tone::plain, Tone text_tone = Tone::plain);

  const std::string& text() const { return text_; }

 private:
  void paint(std::string_view text, Tone tone);

  bool colour_;
  std::string text_;
};

}  // namespace backplane::cli
