// Convolutions with groups or with few channels. An implicit GEMM fetches each pixel once for every
// tap, which few filters do not repay. Here a block fetches a patch of pixels with its halo once,
// and the tensor cores read each tap from there.
#include "kernels/epilogue.cuh"
#include "kernels/tensor_cores.cuh"

namespace backplane::cuda::kernels {
namespace {

constexpr int halo_threads = 128;

struct HaloJob {
  GemmOutput output;
  ChannelPrologue prologue;
  Heads x;
  const void* w;
  Elements bias;
  HaloTiling tiling;
  /// A block's number counts through these, and then through the images.
  Divisor filter_blocks, groups, tiles_across, tiles_down;
  Divisor tile_width, tile_height, halo_width, halo_height, packs, units, window_width;
  Divisor narrow_width;               ///< The channels of a group before any merging.
  int group_channels, group_filters;  ///< After it.
  int images, channels, filters, taps;
  int2 x_size, y_size, strides, pads, dilations;  ///< x is the vertical.
};

#if __CUDA_ARCH__ >= 800

/// A unit is a pack of channels at one tap, and the tensor cores take two at a time. Lines have an
/// odd number of packs, which keeps eight of them out of each other's banks.
template <class Half>
class HaloBlock {
 public:
  __device__ HaloBlock(const HaloJob& job, unsigned char* memory)
      : job_(job),
        pixel_pitch_((job.packs.value | 1) * 16),
        filter_pitch_(((job.units.value + 1) | 1) * 16),
        weights_(memory),
        offsets_(reinterpret_cast<int*>(weights_ + HaloTiling::filters * filter_pitch_)),
        halo_(reinterpret_cast<unsigned char*>(offsets_ + (job.units.value + 4) / 4 * 4)) {
    int number = blockIdx.x;
    const int filter_block = job.filter_blocks.peel(number), group = job.groups.peel(number);
    first_channel_ = group * job.group_channels;
    tile_.filter = group * job.group_filters + filter_block * HaloTiling::filters;
    tile_.end = min((group + 1) * job.group_filters, job.filters);
    origin_.y = job.tiles_across.peel(number) * job.tiling.width;
    origin_.x = job.tiles_down.peel(number) * job.tiling.height;
    first_image_ = number * job.tiling.images;

    for (int unit = threadIdx.x; unit <= job.units.value; unit += halo_threads) {
      int tap = min(unit, job.units.value - 1);
      const int pack = job.packs.peel(tap), right = job.window_width.peel(tap) * job.dilations.y;
      offsets_[unit] =
          (tap * job.dilations.x * job.halo_width.value + right) * pixel_pitch_ + pack * 16;
    }
#pragma unroll
    for (int band = 0; band < bands; ++band) {
      const int3 p = in_tile(first_pixel_ + 16 * band + lane_ % 16);
      const int image = min(p.z, job.tiling.images - 1);
      corners_[band] =
          shared_address(halo_) +
          ((image * job.halo_height.value + p.x * job.strides.x) * job.halo_width.value +
           p.y * job.strides.y) *
              pixel_pitch_;
    }
  }

  __device__ void run() {
    for (int chunk = 0; chunk < job_.group_channels; chunk += job_.packs.value * pack_channels) {
      __syncthreads();
      each_pack(chunk, [&](unsigned char* target, int at, bool valid, int, int) {
        copy_async(shared_address(target), job_.x.elements.as<Half>(), at, valid);
      });
      load_weights(chunk);
      commit_copies();
      if (chunk == 0) job_.output.start(tile_);
      await_copies<0>();
      if (job_.prologue.exists) apply_prologue(chunk);
      __syncthreads();
      if (first_pixel_ < job_.tiling.images * job_.tiling.height * job_.tiling.width) multiply();
    }
    store();
  }

 private:
  static constexpr int bands = HaloTiling::max_pixels / (halo_threads / warp_threads) / 16;

  struct Tile {
    static constexpr int rows = 2 * bands, blocks = 1;

    Sums sums[bands][4];
    int pixels[rows], filter, end;

    __device__ float& at(int row, int, int i) { return sums[row / 2][i / 2][row % 2 * 2 + i % 2]; }
    __device__ int pixel(int row) const { return pixels[row]; }
    __device__ int first(int) const { return filter; }
    __device__ int first_filter(int) const { return filter; }
  };

  /// The row, column and image of one of the tile's pixels.
  __device__ int3 in_tile(int pixel) const {
    const int column = job_.tile_width.peel(pixel), row = job_.tile_height.peel(pixel);
    return {row, column, pixel};
  }

  /// Gives the visitor each of the thread's packs of the halo: its place, its offset in x, whether
  /// x has it, and its image and channel.
  template <class Visitor>
  __device__ void each_pack(int chunk, Visitor visitor) const {
    const int count =
        job_.tiling.images * job_.halo_height.value * job_.halo_width.value * job_.packs.value;
    const int end = min(first_channel_ + job_.group_channels, job_.channels);
#pragma unroll 2
    for (int item = threadIdx.x; item < count; item += halo_threads) {
      int image = item;
      const int pack = job_.packs.peel(image), pixel = image;
      const int column = origin_.y * job_.strides.y - job_.pads.y + job_.halo_width.peel(image);
      const int row = origin_.x * job_.strides.x - job_.pads.x + job_.halo_height.peel(image);
      const int channel = first_channel_ + chunk + pack * pack_channels;
      image += first_image_;
      visitor(halo_ + pixel * pixel_pitch_ + pack * 16,
              job_.x.row(image, 0, row) + column * job_.x.strides[3] + channel,
              image < job_.images && channel < end && static_cast<unsigned>(row) < job_.x_size.x &&
                  static_cast<unsigned>(column) < job_.x_size.y,
              image, channel);
    }
  }

  __device__ void apply_prologue(int chunk) const {
    each_pack(chunk, [&](unsigned char* place, int, bool valid, int image, int channel) {
      if (!valid) return;
      Channels values = convert<float>(read_whole<Pack<Half, pack_channels>>(place));
      job_.prologue.of_channels(image, channel).apply(&values[0]);
      activate<Accuracy::product>(job_.prologue.activation, values);
      write_whole(place, convert<Half>(values));
    });
  }

  /// In GemmOutput's order. Merged groups get zeros for each other's channels.
  __device__ void load_weights(int chunk) const {
    const auto* const w = static_cast<const Half*>(job_.w);
    const int width = job_.narrow_width.value;
#pragma unroll 2
    for (int item = threadIdx.x; item < HaloTiling::filters * job_.units.value;
         item += halo_threads) {
      int line = item;
      int tap = job_.units.peel(line);
      const unsigned target = shared_address(weights_) + line * filter_pitch_ + tap * 16;
      const int own = line % 8 / 2 * 8 + line / 8 * 2 + line % 2, filter = tile_.filter + own;
      int channel = chunk + job_.packs.peel(tap) * pack_channels;
      if (job_.tiling.merged > 1) channel -= job_.narrow_width.divide(own) * width;
      const int at = (filter * job_.taps + tap) * width + channel;
      const auto has = [&](int i) {
        return filter < tile_.end && static_cast<unsigned>(channel + i) < width;
      };
      if (width % pack_channels == 0) {
        copy_async(target, w, at, has(0));
        continue;
      }
#pragma unroll
      for (int i = 0; i < pack_channels; i += 4) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(target + 2 * i),
                     "l"(w + (has(i) ? at + i : 0)), "r"(has(i) ? 8 : 0)
                     : "memory");
      }
    }
  }

  __device__ void multiply() {
    const unsigned filters = shared_address(weights_) +
                             (lane_ / 16 * 8 + lane_ % 8) * filter_pitch_ + lane_ / 8 % 2 * 16;
    const auto step = [&](int unit, bool is_half_step) {
      const int offset = offsets_[unit + lane_ / 16];
      Fragments b[2];
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        b[j] = load_fragments(filters + 16 * j * filter_pitch_ + unit * 16);
        if (is_half_step) b[j].of[1] = b[j].of[3] = 0;
      }
      Fragments a[bands];
#pragma unroll
      for (int band = 0; band < bands; ++band) {
        a[band] = load_fragments(corners_[band] + offset);
        if (is_half_step) a[band].of[2] = a[band].of[3] = 0;
      }
#pragma unroll
      for (int i = 0; i < 4 * bands; ++i)
        multiply_add<Half>(tile_.sums[i / 4][i % 4], a[i / 4], b[i % 4 / 2], i % 2);
    };
#pragma unroll 2
    for (int unit = 0; unit + 1 < job_.units.value; unit += 2) step(unit, false);
    if (job_.units.value % 2 != 0) step(job_.units.value - 1, true);
  }

  /// A zero between merged groups turns one group's infinity or NaN into NaN for the others.
  __device__ __noinline__ static Channels sums_within_groups(const HaloJob& job, int3 p,
                                                             int first) {
    const int width = job.narrow_width.value;
    Channels sums = job.bias ? job.bias.load_pack<float, pack_channels>(first) : Channels{};
#pragma unroll 1
    for (int term = 0; term < job.taps * width; ++term) {
      int down = term;
      const int channel = job.narrow_width.peel(down);
      const int column =
          p.y * job.strides.y - job.pads.y + job.window_width.peel(down) * job.dilations.y;
      const int row = p.x * job.strides.x - job.pads.x + down * job.dilations.x;
      if (static_cast<unsigned>(row) >= job.x_size.x ||
          static_cast<unsigned>(column) >= job.x_size.y)
        continue;
      const Half* const x =
          job.x.elements.as<Half>() + job.x.row(p.z, channel, row) + column * job.x.strides[3];
#pragma unroll
      for (int i = 0; i < pack_channels; ++i) {
        const Half weight = static_cast<const Half*>(job.w)[(first + i) * job.taps * width + term];
        sums[i] += static_cast<float>(x[job.narrow_width.divide(first + i) * width]) *
                   static_cast<float>(weight);
      }
    }
    return sums;
  }

  __device__ void store() {
#pragma unroll
    for (int row = 0; row < Tile::rows; ++row) {
      const int3 own = in_tile(first_pixel_ + 8 * row + lane_ / 4);
      const int3 p{origin_.x + own.x, origin_.y + own.y, first_image_ + own.z};
      const bool exists = own.z < job_.tiling.images && p.z < job_.images && p.x < job_.y_size.x &&
                          p.y < job_.y_size.y;
      tile_.pixels[row] = exists ? (p.z * job_.y_size.x + p.x) * job_.y_size.y + p.y : -1;
      const int filter = tile_.filter + lane_ % 4 * pack_channels;
      if (job_.tiling.merged == 1 || !(isnan(tile_.at(row, 0, 0)) || isnan(tile_.at(row, 0, 4))) ||
          !exists || filter >= tile_.end)
        continue;
      const Channels sums = sums_within_groups(job_, p, filter);
#pragma unroll
      for (int i = 0; i < pack_channels; ++i) tile_.at(row, 0, i) = sums[i];
    }
    job_.output.finish(tile_);
  }

  const HaloJob& job_;
  const int pixel_pitch_, filter_pitch_;
  unsigned char* const weights_;
  int* const offsets_;  ///< Of each unit, from a window's corner.
  unsigned char* const halo_;
  const int lane_ = threadIdx.x % warp_threads;
  const int first_pixel_ = threadIdx.x / warp_threads * 16 * bands;
  int first_channel_, first_image_;
  int2 origin_;
  unsigned corners_[bands];
  Tile tile_;
};

#endif

template <class Half>
__global__ void __launch_bounds__(halo_threads, 4)
    halo_conv_kernel(const __grid_constant__ HaloJob job) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ __align__(128) unsigned char memory[];
  HaloBlock<Half> block(job, memory);
  grid_dependency_sync();
  block.run();
#endif
}

}  // namespace

void halo_conv(const Stream& stream, const HaloTiling& tiling, const Convolution& conv) {
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  const Window& window = conv.window;
  const Shape &x = conv.x.shape, &y = conv.y.shape, &w = conv.w.shape;
  const std::int64_t group_filters = w[0] / conv.groups * tiling.merged,
                     taps = product(window.size);
  const HaloJob job{GemmOutput(conv),
                    conv.prologue,
                    conv.x,
                    conv.w.data,
                    conv.bias,
                    tiling,
                    divide_up(group_filters, HaloTiling::filters),
                    divide_up(conv.groups, tiling.merged),
                    divide_up(y[3], tiling.width),
                    divide_up(y[2], tiling.height),
                    tiling.width,
                    tiling.height,
                    tiling.halo_width,
                    tiling.halo_height,
                    tiling.packs,
                    taps * tiling.packs,
                    window.size[1],
                    w[1],
                    narrow(w[1] * tiling.merged),
                    narrow(group_filters),
                    narrow(x[0]),
                    narrow(x[1]),
                    narrow(w[0]),
                    narrow(taps),
                    pair(x, 2),
                    pair(y, 2),
                    pair(window.strides),
                    pair(window.pads_before),
                    pair(window.dilations)};
  const std::int64_t blocks = divide_up(x[0], tiling.images) * job.tiles_down.value *
                              job.tiles_across.value * job.groups.value * job.filter_blocks.value;
  const Grid grid{dim3(blocks), dim3(halo_threads), static_cast<unsigned>(tiling.shared_bytes)};
  with_half_type(conv.x.element,
                 [&](auto zero) { launch(stream, grid, halo_conv_kernel<decltype(zero)>, job); });
}

}  // namespace backplane::cuda::kernels
