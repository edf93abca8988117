// A ChannelAffine, as a kernel applies it to what it loads.
#pragma once

#include "kernels/activation.cuh"
#include "kernels/images.hpp"
#include "kernels/launch.cuh"

namespace backplane::cuda::kernels {

inline constexpr int pack_channels = 8;
using Channels = Pack<float, pack_channels>;

struct ChannelPrologue {
  struct Coefficient {
    Elements elements;
    int image_step, channel_step;

    Coefficient(const Tensor& tensor)
        : elements(tensor),
          image_step(tensor && tensor.varies_along(0) ? static_cast<int>(tensor.strides[0]) : 0),
          channel_step(tensor ? static_cast<int>(tensor.strides[1]) : 0) {}

    __device__ Channels pack(int image, int channel, float otherwise) const {
      if (!elements) return Channels::filled(otherwise);
      return elements.load_pack<float, pack_channels>(image * image_step + channel);
    }
    __device__ Channels repeated(int image, int channel, float otherwise) const {
      if (!elements) return Channels::filled(otherwise);
      const int at = image * image_step + channel * channel_step;
      return Channels::filled(
          elements.visit<float>([at](auto* items) { return static_cast<float>(items[at]); }));
    }
  };

  /// The coefficients of a pack.
  struct Terms {
    Channels centre, scale, shift;

    __device__ void apply(float* values) const {
#pragma unroll
      for (int i = 0; i < pack_channels; ++i)
        values[i] = fmaf(values[i] - centre[i], scale[i], shift[i]);
    }
  };

  Coefficient centre, scale, shift;
  Activation activation;
  bool exists, varies_by_image;

  ChannelPrologue(const ChannelAffine& affine)
      : centre(affine.centre),
        scale(affine.scale),
        shift(affine.shift),
        activation(affine.activation),
        exists(static_cast<bool>(affine)),
        varies_by_image((centre.image_step | scale.image_step | shift.image_step) != 0) {}

  __device__ Terms of_channels(int image, int first) const {
    return {centre.pack(image, first, 0), scale.pack(image, first, 1),
            shift.pack(image, first, -0.0F)};
  }
  __device__ Terms of_one_channel(int image, int channel) const {
    return {centre.repeated(image, channel, 0), scale.repeated(image, channel, 1),
            shift.repeated(image, channel, -0.0F)};
  }
};

/// One pack of a longer row of values.
template <int N>
__device__ Channels pack_of(const Pack<float, N>& values, int pack) {
  Channels one;
#pragma unroll
  for (int i = 0; i < pack_channels; ++i) one[i] = values[pack * pack_channels + i];
  return one;
}
template <int N, class Stored>
__device__ void load_pack_of(Pack<float, N>& values, int pack, const Stored* address) {
  const auto one = read_whole<Pack<Stored, pack_channels>>(address);
#pragma unroll
  for (int i = 0; i < pack_channels; ++i)
    values[pack * pack_channels + i] = static_cast<float>(one[i]);
}

}  // namespace backplane::cuda::kernels
