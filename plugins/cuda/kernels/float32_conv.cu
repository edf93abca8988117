// Convolutions without tensor cores. cuDNN's good float32 kernels want the channels first.
#include "kernels/epilogue.cuh"
#include "kernels/tensor_cores.cuh"

namespace backplane::cuda::kernels {
namespace {

constexpr int float32_threads = 128, float32_stages = 3;
/// A line has 16 terms of the sum, and padding that keeps eight lines out of each other's banks.
constexpr int line_terms = 16, float32_pitch = line_terms + 4;

struct Float32Job {
  const float *x, *w, *bias, *residual;
  float* y;
  int rows, group_filters, k;
  Divisor column_tiles, groups, y_width, y_height, channels, window_width;
  int2 x_size, strides, pads, dilations, x_pitches;  ///< x is the vertical.
  int image_pitch, y_pitch, residual_pitch;
  Epilogue epilogue;
};

/// A thread computes a pack of filters on eight pixels.
template <int Rows, int Columns>
__global__ void __launch_bounds__(float32_threads, 3)
    float32_conv_kernel(const __grid_constant__ Float32Job job) {
#if __CUDA_ARCH__ >= 800
  constexpr int packs = Columns / pack_channels, lines = float32_threads / packs;
  constexpr int stage_floats = (Rows + Columns) * float32_pitch, loaded = float32_threads / 4;
  extern __shared__ __align__(128) float stages[];
  int first_row = blockIdx.x;
  const int first_column = job.column_tiles.peel(first_row) * Columns,
            group = job.groups.peel(first_row);
  first_row *= Rows;

  const int own_line = threadIdx.x / 4, own_term = threadIdx.x % 4 * 4;
  int2 corners[Rows / loaded];
  int images[Rows / loaded];
#pragma unroll
  for (int i = 0; i < Rows / loaded; ++i) {
    int image = min(first_row + own_line + loaded * i, job.rows - 1);
    corners[i].y = job.y_width.peel(image) * job.strides.y - job.pads.y;
    corners[i].x = job.y_height.peel(image) * job.strides.x - job.pads.x;
    images[i] = image * job.image_pitch + group * job.channels.value;
  }
  const int steps = (job.k + line_terms - 1) / line_terms;
  const auto load = [&](int step) {
    const unsigned target = shared_address(stages + step % float32_stages * stage_floats +
                                           own_line * float32_pitch + own_term);
    const int term = step * line_terms + own_term;
    int tap = term;
    const int channel = job.channels.peel(tap);
    const int right = job.window_width.peel(tap) * job.dilations.y, down = tap * job.dilations.x;
#pragma unroll
    for (int i = 0; i < Rows / loaded; ++i) {
      const int row = corners[i].x + down, column = corners[i].y + right;
      copy_async(target + i * loaded * float32_pitch * 4, job.x,
                 images[i] + row * job.x_pitches.x + column * job.x_pitches.y + channel,
                 term < job.k && static_cast<unsigned>(row) < job.x_size.x &&
                     static_cast<unsigned>(column) < job.x_size.y);
    }
#pragma unroll
    for (int i = 0; i < Columns / loaded; ++i) {
      // Neighbouring threads will read neighbouring lines, each for its own pack.
      const int line = own_line + loaded * i;
      const int filter = first_column + line % packs * pack_channels + line / packs;
      copy_async(target + (Rows + i * loaded) * float32_pitch * 4, job.w,
                 (group * job.group_filters + filter) * job.k + term,
                 term < job.k && filter < job.group_filters);
    }
  };
  grid_dependency_sync();
  for (int step = 0; step < float32_stages - 1; ++step) {
    load(step);
    commit_copies();
  }

  const int pack = threadIdx.x % packs, line = threadIdx.x / packs;
  Channels sums[Rows / lines] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    await_copies<float32_stages - 2>();
    __syncthreads();
    load(step + float32_stages - 1);
    commit_copies();
    const float* const stage = stages + step % float32_stages * stage_floats;
#pragma unroll 2
    for (int term = 0; term < line_terms; term += 4) {
      Pack<float, 4> filters[pack_channels];
#pragma unroll
      for (int j = 0; j < pack_channels; ++j)
        filters[j] =
            read_whole<Pack<float, 4>>(stage + (Rows + j * packs + pack) * float32_pitch + term);
#pragma unroll
      for (int i = 0; i < Rows / lines; ++i) {
        const auto pixel =
            read_whole<Pack<float, 4>>(stage + (i * lines + line) * float32_pitch + term);
#pragma unroll
        for (int n = 0; n < 4 * pack_channels; ++n)
          sums[i][n % pack_channels] +=
              pixel[n / pack_channels] * filters[n % pack_channels][n / pack_channels];
      }
    }
  }
  await_copies<0>();

  if (first_column + pack * pack_channels >= job.group_filters) return;
  const int channel = group * job.group_filters + first_column + pack * pack_channels;
  const Channels bias = job.bias != nullptr ? read_whole<Channels>(job.bias + channel) : Channels{};
#pragma unroll 1
  for (int row = first_row + line; row < min(first_row + Rows, job.rows); row += lines) {
    Channels values = sums[0];
#pragma unroll
    for (int i = 1; i < Rows / lines; ++i) sums[i - 1] = sums[i];
#pragma unroll
    for (int j = 0; j < pack_channels; ++j) values[j] += bias[j];
    apply<Accuracy::float32>(
        job.epilogue, values,
        job.residual != nullptr
            ? read_whole<Channels>(job.residual + row * job.residual_pitch + channel)
            : Channels{});
    write_whole(job.y + row * job.y_pitch + channel, values);
  }
#endif
}

}  // namespace

void float32_conv(const Stream& stream, const Float32Tiling& tiling, const Convolution& conv) {
  const auto floats = [](const Tensor& tensor) { return reinterpret_cast<float*>(tensor.data); };
  const auto pitch = [](const Tensor& images) {
    return images ? static_cast<int>(pixel_pitch(images).value()) : 0;
  };
  const Shape &w = conv.w.shape, &y = conv.y.shape;
  const std::int64_t rows = conv.y.count() / y[1], filters = w[0] / conv.groups;
  const Float32Job job{floats(conv.x),
                       floats(conv.w),
                       floats(conv.bias),
                       floats(conv.residual),
                       floats(conv.y),
                       static_cast<int>(rows),
                       static_cast<int>(filters),
                       static_cast<int>(conv.w.count() / w[0]),
                       divide_up(filters, tiling.columns),
                       conv.groups,
                       y[3],
                       y[2],
                       w[1],
                       w[3],
                       pair(conv.x.shape, 2),
                       pair(conv.window.strides),
                       pair(conv.window.pads_before),
                       pair(conv.window.dilations),
                       pair(conv.x.strides, 2),
                       static_cast<int>(conv.x.strides[0]),
                       pitch(conv.y),
                       pitch(conv.residual),
                       conv.epilogue};
  const Grid grid{
      dim3(divide_up(rows, tiling.rows) * conv.groups * job.column_tiles.value),
      dim3(float32_threads),
      static_cast<unsigned>(float32_stages * (tiling.rows + tiling.columns) * float32_pitch * 4)};
  launch(stream, grid,
         tiling.columns == 64 ? float32_conv_kernel<128, 64> : float32_conv_kernel<256, 32>, job);
}

}  // namespace backplane::cuda::kernels
