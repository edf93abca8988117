// Dynamic loss scaling. The backward pass starts from the loss times a power of two, so that small
// gradients stay within float16's range, and its results are divided by that again. A pass that
// overflows is repeated with a smaller scale, so no batch is lost, and the scale can start high.
#pragma once

#include <algorithm>
#include <cstdint>

namespace backplane::train::loss_scale {

inline constexpr float first = 0x1p24F;
inline constexpr float least = 0x1p-10F;
inline constexpr float greatest = 0x1p32F;

inline float after_overflow(float scale) { return std::max(scale / 4, least); }

/// `passes` counts the sound ones so far.
inline float after_success(float scale, std::uint64_t passes) {
  constexpr std::uint64_t growth_interval = 200;
  return passes % growth_interval == 0 ? std::min(2 * scale, greatest) : scale;
}

}  // namespace backplane::train::loss_scale
