#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace backplane::core {

/// While it lives, this thread rounds to the nearest, never traps, and flushes subnormals to zero.
/// The host's mode and flags come back afterwards.
class KernelFloatMode {
 public:
  KernelFloatMode() : saved_(get()) { set(kernel_mode); }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode() { set(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr std::uint64_t kernel_mode = 0x9FC0;  // MXCSR: FTZ, DAZ, all exceptions masked.
  static std::uint64_t get() { return _mm_getcsr(); }
  static void set(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kernel_mode = 1U << 24;  // FPCR: FZ.
  static std::uint64_t get() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr std::uint64_t kernel_mode = 0;  // Other CPUs keep the host's mode.
  static std::uint64_t get() { return 0; }
  static void set(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace backplane::core
