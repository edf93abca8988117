#pragma once

#include <utility>

namespace backplane::core {

/// Owns one of the system's handles to a file, a socket or shared memory, or none. On Windows it is
/// a HANDLE, of which only 32 bits count.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of a system call, which may be -1. It moves off the numbers of the standard
  /// streams, which are free if the host has closed them, and which the host may yet write to.
  explicit Descriptor(int adopted) noexcept;
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const noexcept { return number_; }
  int release() noexcept { return std::exchange(number_, -1); }
  explicit operator bool() const noexcept { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace backplane::core
