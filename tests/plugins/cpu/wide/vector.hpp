// The sizes and the bfloat16 products of cpu_avx512 in plain loops, so that any machine tests them.
#pragma once

#include <backplane/abi/float16.hpp>
#include <cmath>
#include <cstring>

#define BP_VECTOR_HAS_PAIRS

namespace backplane::cpu {

inline constexpr int lanes = 16;
inline constexpr int tile_vectors = 4;

using Vec = float __attribute__((vector_size(64)));

template <class Lane>
Vec from_lanes(Lane lane) {
  Vec result{};
  for (int i = 0; i < lanes; ++i) result[i] = lane(i);
  return result;
}

// Calls keep the build short.
#define BP_CALLED [[gnu::noinline]] inline

BP_CALLED Vec splat(float value) { return value - Vec{}; }
BP_CALLED Vec multiply_add(Vec a, Vec b, Vec c) { return a * b + c; }
BP_CALLED void accumulate(Vec& sum, Vec a, Vec b) { sum += a * b; }
BP_CALLED Vec at_least(Vec x, Vec low) { return low > x ? low : x; }
BP_CALLED Vec at_most(Vec x, Vec high) { return high < x ? high : x; }
BP_CALLED Vec square_root(Vec x) {
  return from_lanes([&](int i) { return std::sqrt(x[i]); });
}
BP_CALLED Vec load_first(const float* source, int count) {
  return from_lanes([&](int i) { return i < count ? source[i] : 0; });
}
BP_CALLED void store_first(float* target, Vec value, int count) {
  std::memcpy(target, &value, count * sizeof(float));
}

inline bool gains_by_pairs(bool /*has_few_rows*/) { return true; }
BP_CALLED void accumulate_pairs(Vec& sum, Vec a, Vec b) {
  using Words = std::uint32_t __attribute__((vector_size(64)));
  const auto first = [](Vec x) { return reinterpret_cast<Vec>(reinterpret_cast<Words>(x) << 16); };
  const auto second = [](Vec x) {
    return reinterpret_cast<Vec>(reinterpret_cast<Words>(x) & 0xFFFF0000U);
  };
  sum += first(a) * first(b) + second(a) * second(b);
}
BP_CALLED void store_narrowed(void* target, Vec x) {
  BFloat16 halves[lanes];
  for (int i = 0; i < lanes; ++i) halves[i] = BFloat16(x[i]);
  std::memcpy(target, halves, sizeof halves);
}

}  // namespace backplane::cpu
