#pragma once

#include <cstdint>

#if defined(_M_X64) && !defined(__GNUC__)
#include <xmmintrin.h>
#endif

namespace backplane {

enum class Subnormals { keep, flush };

/// While it lives, this thread rounds to the nearest, never traps, and treats subnormals as asked.
/// The earlier mode and flags come back afterwards. The host's tasks start out flushing, so a
/// kernel that has to keep subnormals makes one of these.
class FloatMode {
 public:
  explicit FloatMode(Subnormals subnormals) : saved_(get()) {
    set(subnormals == Subnormals::flush ? plain | flushing : plain);
  }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { set(saved_); }

 private:
#if defined(__x86_64__) || defined(_M_X64)
  using Word = std::uint32_t;
  static constexpr Word plain = 0x1F80, flushing = 0x8040;  // MXCSR: exceptions masked; FTZ, DAZ.
#if defined(__GNUC__)
  static Word get() { return __builtin_ia32_stmxcsr(); }
  static void set(Word mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#else
  static Word get() { return _mm_getcsr(); }
  static void set(Word mode) { _mm_setcsr(mode); }
#endif
#elif defined(__aarch64__)
  using Word = std::uint64_t;
  static constexpr Word plain = 0, flushing = 1U << 24;  // FPCR: FZ.
  static Word get() {
    Word mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(Word mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Word = std::uint32_t;
  static constexpr Word plain = 0, flushing = 0;  // Other CPUs keep the host's mode.
  static Word get() { return 0; }
  static void set(Word /*mode*/) {}
#endif

  Word saved_;
};

}  // namespace backplane
