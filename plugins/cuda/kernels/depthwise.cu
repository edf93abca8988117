// Depthwise convolutions. Tensor cores have nothing to offer them, and cuDNN has no quick kernel
// that also takes an epilogue. A thread computes a few channels of a strip of pixels, so that each
// value that it loads serves a whole row of the window.
#include "kernels/activation.cuh"
#include "kernels/convolution.hpp"
#include "kernels/launch.cuh"

namespace backplane::cuda::kernels {
namespace {

using Values = Pack<float, depthwise_channels>;

constexpr int widest = 7;

/// In pixels of the result. A stride of 0 stands for any.
__host__ __device__ constexpr int strip_for(int stride) { return stride == 1 ? 8 : 4; }

template <class Stored>
struct Job {
  const Stored *x, *residual;
  const float *w, *bias;
  Stored* y;
  int count, channels;
  /// A thread's number counts through these, so that a block's windows overlap in the cache.
  Divisor packs, y_height, strips, chunks, y_depth;
  int y_width;
  int2 x_size, size, strides, pads, dilations;  ///< x is the vertical.
  struct {
    int extent = 1, size = 1, stride = 1, pad = 0, dilation = 1;
  } depth;
  Activation activation;
};

template <class Stored>
__device__ Values load(const Stored* address) {
  return convert<float>(read_whole<Pack<Stored, depthwise_channels>>(address));
}

__device__ void add_product(Values& sums, const Values& a, const Values& b) {
#pragma unroll
  for (int i = 0; i < depthwise_channels; ++i) sums[i] += a[i] * b[i];
}

/// Along a row, the window has that `Stride`, is not dilated, and is taken `Width` taps at a time.
/// Or both are 0.
template <class Stored, int Width, int Stride>
__global__ void __launch_bounds__(128) depthwise_kernel(const __grid_constant__ Job<Stored> job) {
  constexpr int strip = strip_for(Stride);
  int image = thread_index();
  const bool idle = image >= job.count;
  const int pack = job.packs.peel(image);
  const int y_row = job.y_height.peel(image);
  const int y_column = job.strips.peel(image) * strip;
  const int channel = (job.chunks.peel(image) * job.packs.value + pack) * depthwise_channels;
  const int y_plane = image;
  const int front = job.y_depth.peel(image) * job.depth.stride - job.depth.pad;
  const int left = y_column * job.strides.y - job.pads.y;
  grid_dependency_sync();
  if (idle) return;

  Values sums[strip];
  const Values bias = job.bias != nullptr ? load(job.bias + channel) : Values{};
#pragma unroll
  for (Values& sum : sums) sum = bias;

#pragma unroll 1
  for (int tap_line = 0, tap_row = 0, plane = front; tap_line < job.depth.size * job.size.x;
       ++tap_line, ++tap_row) {
    if (tap_row == job.size.x) {
      tap_row = 0;
      plane += job.depth.dilation;
    }
    const int row = y_row * job.strides.x - job.pads.x + tap_row * job.dilations.x;
    if (static_cast<unsigned>(row) >= job.x_size.x ||
        static_cast<unsigned>(plane) >= job.depth.extent)
      continue;
    const Stored* line =
        job.x +
        ((image * job.depth.extent + plane) * job.x_size.x + row) * job.x_size.y * job.channels +
        channel;
    const float* taps = job.w + tap_line * job.size.y * job.channels + channel;
    const auto pixel = [&](int column) {
      Pack<Stored, depthwise_channels> stored{};
      if (static_cast<unsigned>(column) < job.x_size.y) {
        stored = read_whole<decltype(stored)>(line + column * job.channels);
      }
      return convert<float>(stored);
    };
    if constexpr (Width == 0) {
      for (int tap = 0; tap < job.size.y; ++tap) {
        const Values weights = load(taps + tap * job.channels);
#pragma unroll
        for (int i = 0; i < strip; ++i) {
          add_product(sums[i], pixel(left + i * job.strides.y + tap * job.dilations.y), weights);
        }
      }
    } else {
      const int width = Width == widest ? job.size.y : Width;
#pragma unroll 1
      for (int first = 0; first < width; first += Width) {
        Values pixels[(strip - 1) * Stride + Width];
#pragma unroll
        for (int i = 0; i < (strip - 1) * Stride + Width; ++i) pixels[i] = pixel(left + first + i);
#pragma unroll
        for (int tap = 0; tap < Width; ++tap) {
          const Values weights = load(taps + min(first + tap, width - 1) * job.channels);
          if (first + tap >= width) continue;
#pragma unroll
          for (int i = 0; i < strip; ++i) add_product(sums[i], pixels[i * Stride + tap], weights);
        }
      }
    }
  }

  const int first =
      ((y_plane * job.y_height.value + y_row) * job.y_width + y_column) * job.channels;
  const auto each_pixel = [&](auto visitor) {
#pragma unroll
    for (int i = 0; i < strip; ++i) {
      if (y_column + i < job.y_width) visitor(i, first + i * job.channels + channel);
    }
  };
  if (job.residual != nullptr) {
    each_pixel(
        [&](int i, int at) { add_product(sums[i], load(job.residual + at), Values::filled(1)); });
  }
  // One switch serves the whole strip.
  Pack<float, strip * depthwise_channels> all;
  memcpy(&all, sums, sizeof all);
  activate<Stored>(job.activation, all);
  memcpy(sums, &all, sizeof all);
  each_pixel([&](int i, int at) { write_whole(job.y + at, convert<Stored>(sums[i])); });
}

template <class Stored, int Width>
auto kernel_with(int stride) {
  return stride == 1 ? depthwise_kernel<Stored, Width, 1> : depthwise_kernel<Stored, Width, 2>;
}

template <class Stored>
void run(const Stream& stream, const Window& window, const Activation& activation, const Tensor& x,
         const Tensor& w, const Tensor& bias, const Tensor& residual, const Tensor& y) {
  // The axes of a plane come last.
  const std::size_t down = window.size.size() - 2, across = down + 1;
  const std::int64_t width = window.size[across], y_height = y.shape[2 + down],
                     y_width = y.shape[2 + across];
  const bool is_common = width >= 3 && window.strides[across] <= 2 && window.dilations[across] == 1;
  const int stride = is_common ? static_cast<int>(window.strides[across]) : 0;
  const auto kernel = !is_common   ? depthwise_kernel<Stored, 0, 0>
                      : width == 3 ? kernel_with<Stored, 3>(stride)
                      : width == 5 ? kernel_with<Stored, 5>(stride)
                                   : kernel_with<Stored, widest>(stride);

  // Neighbouring threads take a chunk of the channels, in whole sectors of memory if it can be.
  const std::int64_t all_packs = y.shape[1] / depthwise_channels;
  std::int64_t packs = std::min<std::int64_t>(16, all_packs);
  while (all_packs % packs != 0) packs = std::min(packs + 4, all_packs);
  const std::int64_t strips = divide_up(y_width, strip_for(stride));
  Job<Stored> job{reinterpret_cast<const Stored*>(x.data),
                  reinterpret_cast<const Stored*>(residual.data),
                  reinterpret_cast<const float*>(w.data),
                  reinterpret_cast<const float*>(bias.data),
                  reinterpret_cast<Stored*>(y.data),
                  static_cast<int>(y.count() / y.shape[1] / y_width * strips * all_packs),
                  static_cast<int>(y.shape[1]),
                  packs,
                  y_height,
                  strips,
                  all_packs / packs,
                  down == 0 ? 1 : y.shape[2],
                  static_cast<int>(y_width),
                  pair(x.shape, 2 + down),
                  pair(window.size, down),
                  pair(window.strides, down),
                  pair(window.pads_before, down),
                  pair(window.dilations, down),
                  {},
                  activation};
  if (down != 0) {
    job.depth = {pair(x.shape, 2).x, pair(window.size).x, pair(window.strides).x,
                 pair(window.pads_before).x, pair(window.dilations).x};
  }
  launch(stream, {dim3(divide_up(job.count, 128)), dim3(128)}, kernel, job);
}

}  // namespace

void depthwise_conv(const Stream& stream, const Window& window, const Activation& activation,
                    const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& residual,
                    const Tensor& y) {
  const auto typed = x.element == BP_F32   ? run<float>
                     : x.element == BP_F16 ? run<__half>
                                           : run<__nv_bfloat16>;
  typed(stream, window, activation, x, w, bias, residual, y);
}

}  // namespace backplane::cuda::kernels
