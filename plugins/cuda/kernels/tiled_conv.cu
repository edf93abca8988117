// Small convolutions and matrix products. At batch 1 a layer has too few outputs to fill the GPU,
// and its time is that of a few trips to memory. So the tiles are small, a cluster of blocks shares
// each long sum, and the weights are on their way before the previous layer has ended.
#include <cooperative_groups.h>

#include "kernels/tensor_cores.cuh"

namespace backplane::cuda::kernels {
namespace {

constexpr int tile_threads = 128;
constexpr int tile_depth = 64;
constexpr int line_bytes = tile_depth * 2;
constexpr int pack_size = 8;

__host__ __device__ constexpr int stages_for(int rows, int columns) {
  return 512 / (rows + columns);
}

template <class Half>
struct Job {
  const Half *x, *w, *bias, *residual;
  Half* y;
  int rows, columns, depth;  ///< Of the matrix product: pixels, filters, and weights in a filter.
  int tiles_per_split;
  Divisor y_width, y_height, channels, window_width;
  int2 x_size, strides, pads, dilations;  ///< x is the vertical.
  int image_pitch, w_pitch, y_pitch;
  Activation activation;
  bool constant_weights;
};

#if __CUDA_ARCH__ >= 800

/// Where a pack of a line lies in a tile. The shuffle keeps eight lines out of each other's banks.
__device__ unsigned swizzled(int line, int pack) {
  return line * line_bytes + ((pack ^ (line % 8)) * 16);
}

__device__ float activate(Activation activation, float x) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::none) return x;
  return __fdividef(x, 1 + __expf(-1.5957691216F * (x + 0.044715F * x * x * x)));
}

/// Copies tiles of both operands to shared memory. A thread takes one pack of every 16th line.
template <class Half, int Rows, int Columns>
class Loader {
 public:
  __device__ Loader(const Job<Half>& job, int first_row, int first_column)
      : job_(job), line_(threadIdx.x / 8), pack_(threadIdx.x % 8), column_(first_column + line_) {
#pragma unroll
    for (int i = 0; i < Rows / 16; ++i) {
      int image = min(first_row + line_ + 16 * i, job.rows - 1);
      corners_[i].y = job.y_width.peel(image) * job.strides.y - job.pads.y;
      corners_[i].x = job.y_height.peel(image) * job.strides.x - job.pads.x;
      images_[i] = image * job.image_pitch;
    }
  }

  __device__ void pixels(int tile, unsigned stage) const {
    int tap = tile * tile_depth + pack_ * pack_size;
    const bool within = tap < job_.depth;
    const int channel = job_.channels.peel(tap);
    const int right = job_.window_width.peel(tap) * job_.dilations.y;
    const int down = tap * job_.dilations.x;
#pragma unroll
    for (int i = 0; i < Rows / 16; ++i) {
      const int row = corners_[i].x + down, column = corners_[i].y + right;
      const bool valid = within && static_cast<unsigned>(row) < job_.x_size.x &&
                         static_cast<unsigned>(column) < job_.x_size.y;
      copy_async(stage + swizzled(line_ + 16 * i, pack_), job_.x,
                 images_[i] + (row * job_.x_size.y + column) * job_.channels.value + channel,
                 valid);
    }
  }

  __device__ void weights(int tile, unsigned stage) const {
    const int k = tile * tile_depth + pack_ * pack_size;
#pragma unroll
    for (int i = 0; i < Columns / 16; ++i) {
      const int column = column_ + 16 * i;
      copy_async(stage + swizzled(Rows + line_ + 16 * i, pack_), job_.w, column * job_.w_pitch + k,
                 k < job_.depth && column < job_.columns);
    }
  }

  /// Draws the weights of some tiles from memory into the second-level cache.
  __device__ void prefetch_weights(int first_tile, int end_tile) const {
    for (int tile = first_tile + pack_; tile < end_tile; tile += 8) {
#pragma unroll
      for (int i = 0; i < Columns / 16; ++i) {
        const int column = min(column_ + 16 * i, job_.columns - 1);
        asm volatile(
            "prefetch.global.L2 [%0];" ::"l"(job_.w + column * job_.w_pitch + tile * tile_depth));
      }
    }
  }

 private:
  const Job<Half>& job_;
  int line_, pack_, column_;
  int2 corners_[Rows / 16];
  int images_[Rows / 16];
};

/// The blocks that share a sum. Before compute capability 9.0 there is only one.
struct Splits {
  __device__ static void synchronize() {
#if __CUDA_ARCH__ >= 900
    if (gridDim.z > 1) return cooperative_groups::this_cluster().sync();
#endif
    __syncthreads();
  }

  __device__ static Pack<float, pack_size> sum(float* partial) {
    using Values = Pack<float, pack_size>;
#if __CUDA_ARCH__ >= 900
    if (gridDim.z > 1) {
      Values total{};
#pragma unroll 2
      for (unsigned split = 0; split < gridDim.z; split += 2) {
        const auto cluster = cooperative_groups::this_cluster();
        const auto even = read_whole<Values>(cluster.map_shared_rank(partial, split));
        const auto odd = read_whole<Values>(cluster.map_shared_rank(partial, split + 1));
#pragma unroll
        for (int i = 0; i < pack_size; ++i) total[i] += even[i] + odd[i];
      }
      return total;
    }
#endif
    return read_whole<Values>(partial);
  }
};

#endif

template <class Half, int Rows, int Columns>
__global__ void __launch_bounds__(tile_threads)
    tiled_conv_kernel(const __grid_constant__ Job<Half> job) {
#if __CUDA_ARCH__ >= 800
  constexpr int stages = stages_for(Rows, Columns);
  constexpr int stage_bytes = (Rows + Columns) * line_bytes;
  extern __shared__ __align__(128) unsigned char memory[];
  const unsigned base = shared_address(memory);
  const int first_row = blockIdx.x * Rows, first_column = blockIdx.y * Columns;
  const int first_tile = blockIdx.z * job.tiles_per_split;
  const int tiles =
      min(job.tiles_per_split, (job.depth + tile_depth - 1) / tile_depth - first_tile);
  const Loader<Half, Rows, Columns> loader(job, first_row, first_column);

  if (!job.constant_weights) take_turn();
  for (int i = 0; i < min(stages - 1, tiles); ++i) {
    loader.weights(first_tile + i, base + i * stage_bytes);
  }
  if (blockIdx.x == 0) loader.prefetch_weights(first_tile + stages - 1, first_tile + tiles);
  if (job.constant_weights) take_turn();
  for (int i = 0; i < stages - 1; ++i) {
    if (i < tiles) loader.pixels(first_tile + i, base + i * stage_bytes);
    commit_copies();
  }

  // Each split finishes a share of the tile's packs. Their other terms are read now, to be there
  // when the sums are.
  using Halves = Pack<Half, pack_size>;
  constexpr int packs_per_row = Columns / pack_size;
  constexpr int most_packs = Rows * packs_per_row / tile_threads;
  const int share = Rows * packs_per_row / gridDim.z;
  const int column = threadIdx.x % packs_per_row * pack_size;
  const auto each_pack = [&](auto visitor) {
#pragma unroll
    for (int i = 0; i < most_packs; ++i) {
      const int pack = threadIdx.x + i * tile_threads;
      const int row = (blockIdx.z * share + pack) / packs_per_row;
      if (pack < share && first_row + row < job.rows && first_column + column < job.columns) {
        visitor(i, row, (first_row + row) * job.y_pitch + first_column + column);
      }
    }
  };
  uint4 bias{}, residuals[most_packs] = {};
  if (job.bias != nullptr && first_column + column < job.columns) {
    bias = read_whole<uint4>(job.bias + first_column + column);
  }
  if (job.residual != nullptr) {
    each_pack([&](int i, int, int at) { residuals[i] = read_whole<uint4>(job.residual + at); });
  }

  // The four warps take the tile's quarters.
  const int lane = threadIdx.x % warp_threads, warp = threadIdx.x / warp_threads;
  const int warp_row = warp / 2 * (Rows / 2), warp_column = warp % 2 * (Columns / 2);
  Sums sums[Rows / 32][Columns / 16] = {};
  for (int tile = 0; tile < tiles; ++tile) {
    await_copies<stages - 2>();
    __syncthreads();
    if (const int next = tile + stages - 1; next < tiles) {
      loader.pixels(first_tile + next, base + next % stages * stage_bytes);
      loader.weights(first_tile + next, base + next % stages * stage_bytes);
    }
    commit_copies();
    const unsigned stage = base + tile % stages * stage_bytes;
#pragma unroll
    for (int k = 0; k < tile_depth / 16; ++k) {
      Fragments a[Rows / 32], b[Columns / 32];
#pragma unroll
      for (int i = 0; i < Rows / 32; ++i) {
        a[i] = load_fragments(stage + swizzled(warp_row + 16 * i + lane % 16, 2 * k + lane / 16));
      }
#pragma unroll
      for (int j = 0; j < Columns / 32; ++j) {
        const int line = Rows + warp_column + 16 * j + lane / 16 * 8 + lane % 8;
        b[j] = load_fragments(stage + swizzled(line, 2 * k + lane / 8 % 2));
      }
#pragma unroll
      for (int i = 0; i < Rows / 32; ++i) {
#pragma unroll
        for (int j = 0; j < Columns / 16; ++j)
          multiply_add<Half>(sums[i][j], a[i], b[j / 2], j % 2);
      }
    }
  }

  constexpr int pitch = Columns + 8;
  auto* const partials = reinterpret_cast<float*>(memory);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Rows / 16; ++i) {
#pragma unroll
    for (int j = 0; j < Columns / 16; ++j) {
      const int at = (warp_row + 8 * i + lane / 4) * pitch + warp_column + 8 * j + lane % 4 * 2;
      const Sums& tile = sums[i / 2][j];
      *reinterpret_cast<float2*>(partials + at) = {tile[i % 2 * 2], tile[i % 2 * 2 + 1]};
    }
  }
  Splits::synchronize();
  each_pack([&](int i, int row, int at) {
    auto values = Splits::sum(partials + row * pitch + column);
    const auto biases = convert<float>(read_whole<Halves>(&bias));
    const auto rest = convert<float>(read_whole<Halves>(&residuals[i]));
#pragma unroll
    for (int j = 0; j < pack_size; ++j) {
      values[j] = activate(job.activation, values[j] + biases[j] + rest[j]);
    }
    write_whole(job.y + at, convert<Half>(values));
  });
  // A block's shared memory must outlast the others' reads of it.
  if (gridDim.z > 1) Splits::synchronize();
#endif
}

int2 pair(const Shape& values, std::size_t first = 0) {
  return {static_cast<int>(values[first]), static_cast<int>(values[first + 1])};
}

}  // namespace

std::vector<Tiling> tilings(const Capabilities& gpu, std::int64_t rows, std::int64_t columns,
                            std::int64_t depth) {
  const std::int64_t tiles = divide_up(depth, tile_depth);
  std::vector<Tiling> found;
  if (!gpu.has_async_mma() || columns > 32 * 65535) return found;
  for (const Tiling shape : {Tiling{64, 64, 1}, Tiling{32, 64, 1}, Tiling{32, 32, 1}}) {
    for (int splits = 1; splits <= (gpu.has_clusters() ? 8 : 1) && splits <= tiles; splits *= 2) {
      found.push_back({shape.rows, shape.columns, splits});
    }
  }
  // In clock cycles: the busiest multiprocessor's loads, and the exchange between splits.
  const auto cost = [&](const Tiling& tiling) {
    const std::int64_t blocks =
        divide_up(rows, tiling.rows) * divide_up(columns, tiling.columns) * tiling.splits;
    const std::int64_t block = divide_up(tiles, tiling.splits) * (tiling.rows + tiling.columns) * 3;
    return divide_up(blocks, gpu.multiprocessors) * (block + 200) + (tiling.splits > 1 ? 1200 : 0);
  };
  std::stable_sort(found.begin(), found.end(),
                   [&](const Tiling& a, const Tiling& b) { return cost(a) < cost(b); });
  return found;
}

void tiled_conv(const Stream& stream, const TiledConv& options, const Tensor& x, const Tensor& w,
                const Tensor& bias, const Tensor& residual, const Tensor& y) {
  const Tiling tiling = options.tiling;
  const Window& window = options.window;
  const auto rows = static_cast<int>(y.count() / y.shape[1]);
  const auto columns = static_cast<int>(y.shape[1]);
  const auto depth = static_cast<int>(w.count() / columns);
  const Grid grid{
      dim3(divide_up(rows, tiling.rows), divide_up(columns, tiling.columns), tiling.splits),
      tile_threads,
      static_cast<unsigned>(stages_for(tiling.rows, tiling.columns) *
                            (tiling.rows + tiling.columns) * line_bytes),
      static_cast<unsigned>(tiling.splits)};
  with_half_type(x.element, [&](auto zero) {
    using Half = decltype(zero);
    const auto halves = [](const Tensor& tensor) { return reinterpret_cast<Half*>(tensor.data); };
    const Job<Half> job{halves(x),
                        halves(w),
                        halves(bias),
                        halves(residual),
                        halves(y),
                        rows,
                        columns,
                        depth,
                        static_cast<int>(divide_up(divide_up(depth, tile_depth), tiling.splits)),
                        y.shape[3],
                        y.shape[2],
                        x.shape[1],
                        window.size[1],
                        pair(x.shape, 2),
                        pair(window.strides),
                        pair(window.pads_before),
                        pair(window.dilations),
                        static_cast<int>(x.strides[0]),
                        static_cast<int>(w.strides[0]),
                        static_cast<int>(y.strides[0] / (y.shape[2] * y.shape[3])),
                        options.activation,
                        options.constant_weights};
    const auto kernel = tiling.rows == 64      ? tiled_conv_kernel<Half, 64, 64>
                        : tiling.columns == 64 ? tiled_conv_kernel<Half, 32, 64>
                                               : tiled_conv_kernel<Half, 32, 32>;
    launch(stream, grid, kernel, job);
  });
}

}  // namespace backplane::cuda::kernels
