// Our own convolutions. A matrix product is one on images of a single pixel.
#pragma once

#include "kernels/images.hpp"

namespace backplane::cuda::kernels {

/// What becomes of the sums, once they have their bias.
struct Epilogue {
  enum Merge {
    add_before,      ///< activation(sums + residual)
    add_after,       ///< activation(sums) factor + residual
    multiply_after,  ///< activation(sums) residual
    /// The activation of one half of the channels, times the other half.
    first_half_gates,
    second_half_gates
  };

  Activation activation;
  Merge merge = add_before;
  float factor = 1;

  bool is_gated() const { return merge >= first_half_gates; }
};

/// x, y and the optional residual have aligned pixels, those of the last two evenly spaced, and w
/// is dense with its channels last. Each has whole vectors of channels, and the filters are a
/// multiple of eight.
struct Convolution {
  Window window;
  std::int64_t groups;
  Tensor x, w, bias, residual, y;
  ChannelAffine prologue;
  Epilogue epilogue;
  bool constant_weights;  ///< They can then be fetched before the previous kernel ends.
};

/// The terms of a sum that tiled_conv takes at a time.
inline constexpr int tile_k = 64;
/// How tiled_conv shares out its work.
struct Tiling {
  int rows, columns;
  int groups;      ///< Of warps in a block, each with a part of the sum.
  int splits = 1;  ///< Blocks in a cluster, likewise.
  double nanoseconds = 0;
};
/// Those that can run such a product, the most promising first.
std::vector<Tiling> tilings(const Capabilities& gpu, std::int64_t rows, std::int64_t columns,
                            std::int64_t k);
/// For the least latency on small problems, in 16 bits and two dimensions, with no groups, prologue
/// or gate.
void tiled_conv(const Stream& stream, const Tiling& tiling, const Convolution& conv);

/// How wgmma_conv shares out its work. Each of two warpgroups computes a tile of this size.
struct WarpgroupTiling {
  int rows, columns;
  /// Whether they take turns, so that one stores while the other multiplies. Otherwise they work on
  /// neighbouring rows, and share their weights.
  bool ping_pong;
  double nanoseconds = 0;
};
/// Those that can run it, the most promising first. The tensors need no addresses.
std::vector<WarpgroupTiling> warpgroup_tilings(const Capabilities& gpu, const Convolution& conv);
/// Hopper's implicit GEMM, in 16 bits or TF32, with no groups. Only a window of one tap takes a
/// prologue. y may have any float type. In float32 its pixels may start anywhere, and it may leave
/// out the last channels.
void wgmma_conv(const Stream& stream, const WarpgroupTiling& tiling, const Convolution& conv);

/// How halo_conv shares out its work. A block computes 32 filters on up to 256 pixels.
struct HaloTiling {
  static constexpr int max_pixels = 256, filters = 32;

  int images, height, width;
  int halo_height, halo_width;  ///< Of the input that they need.
  int packs;                    ///< Of eight channels, that it takes at a time.
  int merged;                   ///< Narrow groups that it takes as one.
  int shared_bytes;
  double nanoseconds;
};
std::optional<HaloTiling> halo_tiling(const Capabilities& gpu, const Convolution& conv);
/// For groups and for few channels, in 16 bits and two dimensions, with no gate. Groups of four
/// channels will do too.  y may have any float type.
void halo_conv(const Stream& stream, const HaloTiling& tiling, const Convolution& conv);

/// How float32_conv shares out its work.
struct Float32Tiling {
  int rows, columns;
  double nanoseconds;
};
std::optional<Float32Tiling> float32_tiling(const Capabilities& gpu, const Convolution& conv);
/// An implicit GEMM in true float32 and two dimensions, with no prologue or gate.
void float32_conv(const Stream& stream, const Float32Tiling& tiling, const Convolution& conv);

inline constexpr int depthwise_channels = 4;
/// A convolution with one filter for each channel. All tensors are dense and aligned. x, y and the
/// optional residual have one float type of 16 or 32 bits, and channels last in multiples of
/// `depthwise_channels`. w and the optional bias are float32, with filters last.
void depthwise_conv(const Stream& stream, const Window& window, const Activation& activation,
                    const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& residual,
                    const Tensor& y);

}  // namespace backplane::cuda::kernels
