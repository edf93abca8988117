// Kernels that pass once over images [N, C, ...] in 16 or 32 bits.
#pragma once

#include <array>

#include "kernels/kernels.hpp"

namespace backplane::cuda::kernels {

/// activation((x - centre) scale + shift). Each coefficient is optional, and is [N, C] with aligned
/// rows of a multiple of eight channels, or with any strides for images whose channels come first.
struct ChannelAffine {
  Tensor centre, scale, shift;
  Activation activation;

  explicit operator bool() const { return centre || scale || shift || activation; }
};
/// x and y are aligned [N, C, P], and have the same one of their last two axes in whole packs of
/// eight.
void channel_affine(const Stream& stream, const ChannelAffine& affine, const Tensor& x,
                    const Tensor& y);

/// How the positions along one axis of a result follow from those of its source.
struct Resampling {
  static constexpr std::size_t max_taps = 4;

  std::size_t axis = 0;
  /// Position i is the sum of x[indices[i]] weights[i] over the taps, with indices as for GATHER. A
  /// lone tap has no weights. Without any tap, it is x[i - start].
  std::size_t taps = 0;
  std::array<Tensor, max_taps> indices = {}, weights = {};
  std::int64_t start = 0;
};
/// Along one or two axes, which is not all of them. What lies beyond x reads as `outside`.
void resample(const Stream& stream, Span<const Resampling> axes, float outside, const Tensor& x,
              const Tensor& y);

/// Copies only if both are floats of 16 or 32 bits, and not small, and says whether it has.
bool copy_floats(const Stream& stream, const Tensor& x, const Tensor& y);

}  // namespace backplane::cuda::kernels
