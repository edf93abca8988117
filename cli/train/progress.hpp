#pragma once

#include <chrono>
#include <cstdio>

#include "platform/terminal.hpp"

namespace backplane::cli {

/// One line of standard error that is redrawn on a terminal; elsewhere a new one now and then.
class ProgressLine {
 public:
  ~ProgressLine() {
    if (is_terminal_) std::fputs("\r\033[K", stderr);
  }

  /// Takes what printf does.
  template <class... Values>
  void show(const char* format, Values... values) {
    using namespace std::chrono_literals;
    const auto now = std::chrono::steady_clock::now();
    if (now - shown_ < (is_terminal_ ? 100ms : 5s)) return;
    shown_ = now;
    if (is_terminal_) std::fputc('\r', stderr);
    std::fprintf(stderr, format, values...);
    std::fputs(is_terminal_ ? "\033[K" : "\n", stderr);
  }

 private:
  bool is_terminal_ = core::is_terminal(stderr);
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

}  // namespace backplane::cli
