#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace backplane::core {

/// Owns one file descriptor, or none.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of a system call, which may be -1. It moves off the numbers of the standard
  /// streams, which are free if the host has closed them, and which the host may yet write to.
  explicit Descriptor(int adopted) noexcept : number_(adopted) {
    if (adopted < 0 || adopted > STDERR_FILENO) return;
    number_ = fcntl(adopted, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(adopted);
  }
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }
  int release() noexcept { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace backplane::core
