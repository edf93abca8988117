// The vector type of AVX-512.
#pragma once

#include <immintrin.h>

namespace backplane::cpu {

inline constexpr int lanes = 16;
inline constexpr int tile_vectors = 4;

using Vec = float __attribute__((vector_size(64)));

inline __mmask16 first_lanes(int count) { return static_cast<__mmask16>((1U << count) - 1); }

inline Vec splat(float value) { return _mm512_set1_ps(value); }
inline Vec multiply_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
// Spelled out, since GCC's own choice among the three forms ends with a sum in memory.
inline void accumulate(Vec& sum, Vec a, Vec b) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
// The forms without a mask make GCC 12 warn of an uninitialized value in its own header.
inline Vec at_least(Vec x, Vec low) { return _mm512_maskz_max_ps(first_lanes(lanes), low, x); }
inline Vec at_most(Vec x, Vec high) { return _mm512_maskz_min_ps(first_lanes(lanes), high, x); }
inline Vec square_root(Vec x) { return _mm512_maskz_sqrt_ps(first_lanes(lanes), x); }

inline Vec load_first(const float* source, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), source);
}
inline void store_first(float* target, Vec value, int count) {
  _mm512_mask_storeu_ps(target, first_lanes(count), value);
}

// Not every CPU with AVX-512 has bfloat16. In assembly, the two instructions need no compiler flag,
// which would make them a requirement of the whole plugin.
#define BP_VECTOR_HAS_PAIRS

/// A Xeon multiplies pairs at about half its speed in float32, so it gains only where the time goes
/// into reading the weights.
inline bool gains_by_pairs(bool has_few_rows) {
  return __builtin_cpu_supports("avx512bf16") && (has_few_rows || __builtin_cpu_is("amd"));
}
inline void accumulate_pairs(Vec& sum, Vec a, Vec b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}
inline void store_narrowed(void* target, Vec x) {
  __m256i halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(x));
  _mm256_storeu_si256(static_cast<__m256i*>(target), halves);
}

}  // namespace backplane::cpu
