// Small convolutions and matrix products. At batch 1 a layer has too few outputs to fill the GPU,
// and its time is that of a few trips to memory. So the tiles are small, a cluster of blocks shares
// each long sum, and the weights are on their way before the previous layer has ended.

#include "kernels/epilogue.cuh"
#include "kernels/tensor_cores.cuh"

namespace backplane::cuda::kernels {
namespace {

/// A block is one or more groups of four warps, each with its own part of the sum.
constexpr int group_threads = 128;
static_assert(line_bytes == tile_k * 2);
[[maybe_unused]] constexpr int pack_size = 8;

/// Few enough that a block of the next kernel fits beside one of this.
__host__ __device__ constexpr int stages_for(int rows, int columns, int groups) {
  return (groups == 1 ? 512 : 768 / groups) / (rows + columns);
}

/// In floats, between the rows of a tile of sums. The padding spreads them over the banks.
__host__ __device__ constexpr int sums_pitch(int columns) { return columns + 8; }

template <class Half>
struct Job {
  const Half *x, *w, *bias, *residual;
  Half* y;
  int rows, columns, k;  ///< Of the matrix product: pixels, filters, and weights in a filter.
  int tiles_per_group, group_bytes;
  Divisor y_width, y_height, channels, window_width;
  int2 x_size, strides, pads, dilations;  ///< x is the vertical.
  int2 x_pitches;
  int image_pitch, w_pitch, y_pitch, residual_pitch;
  Epilogue epilogue;
  bool constant_weights;
  bool rereads;  ///< With few channels, one tile holds each pixel many times, and the weights are
                 ///< few.
};

#if __CUDA_ARCH__ >= 800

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
    int tap = tile * tile_k + pack_ * pack_size;
    const bool within = tap < job_.k;
    const int channel = job_.channels.peel(tap);
    const int right = job_.window_width.peel(tap) * job_.dilations.y;
    const int down = tap * job_.dilations.x;
#pragma unroll
    for (int i = 0; i < Rows / 16; ++i) {
      const int row = corners_[i].x + down, column = corners_[i].y + right;
      const bool valid = within && static_cast<unsigned>(row) < job_.x_size.x &&
                         static_cast<unsigned>(column) < job_.x_size.y;
      copy_async(stage + swizzled(line_ + 16 * i, pack_), job_.x,
                 images_[i] + row * job_.x_pitches.x + column * job_.x_pitches.y + channel, valid,
                 job_.rereads);
    }
  }

  __device__ void weights(int tile, unsigned stage) const {
    const int k = tile * tile_k + pack_ * pack_size;
#pragma unroll
    for (int i = 0; i < Columns / 16; ++i) {
      const int column = column_ + 16 * i;
      copy_async(stage + swizzled(Rows + line_ + 16 * i, pack_), job_.w, column * job_.w_pitch + k,
                 k < job_.k && column < job_.columns, job_.rereads);
    }
  }

  /// Draws the weights of some tiles from memory into the second-level cache.
  __device__ void prefetch_weights(int first_tile, int end_tile) const {
    for (int tile = first_tile + pack_; tile < end_tile; tile += 8) {
#pragma unroll
      for (int i = 0; i < Columns / 16; ++i) {
        const int column = min(column_ + 16 * i, job_.columns - 1);
        asm volatile(
            "prefetch.global.L2 [%0];" ::"l"(job_.w + column * job_.w_pitch + tile * tile_k));
      }
    }
  }

 private:
  const Job<Half>& job_;
  int line_, pack_, column_;
  int2 corners_[Rows / 16];
  int images_[Rows / 16];
};

/// The blocks that share a sum: a cluster, which needs compute capability 9.0.
struct Splits {
  __device__ static void arrive() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
  }
  __device__ static void wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
  }
  /// The same place in another block's shared memory.
  __device__ static void* in(int split, void* place) {
#if __CUDA_ARCH__ >= 900
    return __cluster_map_shared_rank(place, split);
#else
    return place;
#endif
  }
};

/// A group's four warps take the quarters of a tile.
template <class Half, int Rows, int Columns>
class Quarter {
 public:
  __device__ void multiply(unsigned stage) {
    constexpr int steps = tile_k / 16;
    Fragments a[steps][Rows / 32], b[steps][Columns / 32];
    const auto load = [&](int k) {
#pragma unroll
      for (int i = 0; i < Rows / 32; ++i) {
        a[k][i] = load_fragments(stage + swizzled(row_ + 16 * i + lane_ % 16, 2 * k + lane_ / 16));
      }
#pragma unroll
      for (int j = 0; j < Columns / 32; ++j) {
        const int line = Rows + column_ + 16 * j + lane_ / 16 * 8 + lane_ % 8;
        b[k][j] = load_fragments(stage + swizzled(line, 2 * k + lane_ / 8 % 2));
      }
    };
    load(0);
#pragma unroll
    for (int k = 0; k < steps; ++k) {
      if (k + 1 < steps) load(k + 1);
#pragma unroll
      for (int i = 0; i < Rows / 32; ++i) {
#pragma unroll
        for (int j = 0; j < Columns / 16; ++j) {
          multiply_add<Half>(sums_[i][j], a[k][i], b[k][j / 2], j % 2);
        }
      }
    }
  }

  __device__ void store(float* tile) const {
#pragma unroll
    for (int i = 0; i < Rows / 16; ++i) {
#pragma unroll
      for (int j = 0; j < Columns / 16; ++j) {
        const int at =
            (row_ + 8 * i + lane_ / 4) * sums_pitch(Columns) + column_ + 8 * j + lane_ % 4 * 2;
        const Sums& sums = sums_[i / 2][j];
        *reinterpret_cast<float2*>(tile + at) = {sums[i % 2 * 2], sums[i % 2 * 2 + 1]};
      }
    }
  }

 private:
  int lane_ = threadIdx.x % warp_threads;
  int row_ = threadIdx.x / warp_threads / 2 * (Rows / 2);
  int column_ = threadIdx.x / warp_threads % 2 * (Columns / 2);
  Sums sums_[Rows / 32][Columns / 16] = {};
};

using Values = Pack<float, pack_size>;

/// Adds up `count` packs that lie `pitch` bytes apart.
__device__ Values sum_of(const void* first, int count, int pitch) {
  Values total = read_whole<Values>(first);
  for (int term = 1; term < count; ++term) {
    const auto values = read_whole<Values>(static_cast<const char*>(first) + term * pitch);
#pragma unroll
    for (int i = 0; i < pack_size; ++i) total[i] += values[i];
  }
  return total;
}

#endif

template <class Half, int Rows, int Columns, int Groups>
__global__ void __launch_bounds__(group_threads* Groups, 2)
    tiled_conv_kernel(const __grid_constant__ Job<Half> job) {
#if __CUDA_ARCH__ >= 800
  constexpr int stages = stages_for(Rows, Columns, Groups);
  constexpr int stage_bytes = (Rows + Columns) * line_bytes;
  // Each group's stages, which later hold its sums, and then the sums that other splits send.
  extern __shared__ __align__(128) unsigned char memory[];
  const int group = Groups == 1 ? 0 : threadIdx.y, splits = gridDim.z;
  const unsigned base = shared_address(memory) + group * job.group_bytes;
  const int first_row = blockIdx.x * Rows, first_column = blockIdx.y * Columns;
  const int first_tile = (blockIdx.z * Groups + group) * job.tiles_per_group;
  const int tiles = min(job.tiles_per_group, (job.k + tile_k - 1) / tile_k - first_tile);
  const Loader<Half, Rows, Columns> loader(job, first_row, first_column);
  // Nothing may be sent to a block that has not started.
  if (splits > 1) Splits::arrive();

  if (!job.constant_weights) grid_dependency_sync();
  for (int i = 0; i < min(stages - 1, tiles); ++i) {
    loader.weights(first_tile + i, base + i * stage_bytes);
  }
  if (blockIdx.x == 0) loader.prefetch_weights(first_tile + stages - 1, first_tile + tiles);
  if (job.constant_weights) grid_dependency_sync();
  for (int i = 0; i < stages - 1; ++i) {
    if (i < tiles) loader.pixels(first_tile + i, base + i * stage_bytes);
    commit_copies();
  }

  // Each split finishes a share of the tile's packs. Their other terms are read now, to be there
  // when the sums are.
  constexpr int threads = group_threads * Groups;
  constexpr int packs_per_row = Columns / pack_size, packs = Rows * packs_per_row;
  constexpr int max_packs = (packs + threads - 1) / threads;
  const int thread = group * group_threads + threadIdx.x;
  const int share = packs >> (__ffs(splits) - 1);
  const int column = first_column + thread % packs_per_row * pack_size;
  const auto each_own_pack = [&](auto visitor) {
#pragma unroll
    for (int i = 0; i < max_packs; ++i) {
      const int pack = thread + i * threads;
      const int row = first_row + (blockIdx.z * share + pack) / packs_per_row;
      if (pack < share && row < job.rows && column < job.columns) {
        visitor(i, pack, row);
      }
    }
  };
  uint4 bias{}, residuals[max_packs] = {};
  if (job.bias != nullptr && column < job.columns) bias = read_whole<uint4>(job.bias + column);
  if (job.residual != nullptr) {
    each_own_pack([&](int i, int, int row) {
      residuals[i] = read_whole<uint4>(job.residual + row * job.residual_pitch + column);
    });
  }

  Quarter<Half, Rows, Columns> quarter;
  for (int tile = 0; tile < job.tiles_per_group; ++tile) {
    await_copies<stages - 2>();
    __syncthreads();
    if (const int next = tile + stages - 1; next < tiles) {
      loader.pixels(first_tile + next, base + next % stages * stage_bytes);
      loader.weights(first_tile + next, base + next % stages * stage_bytes);
    }
    commit_copies();
    if (tile < tiles) quarter.multiply(base + tile % stages * stage_bytes);
  }
  __syncthreads();
  quarter.store(reinterpret_cast<float*>(memory + group * job.group_bytes));
  __syncthreads();

  const auto block_sum = [&](int pack) {
    const int at = pack / packs_per_row * sums_pitch(Columns) + pack % packs_per_row * pack_size;
    return sum_of(memory + at * sizeof(float), Groups, job.group_bytes);
  };
  auto* const inbox = reinterpret_cast<Values*>(memory + Groups * job.group_bytes);
  if (splits > 1) {
    Splits::wait();
    for (int pack = thread; pack < packs; pack += threads) {
      Values* const slot = inbox + blockIdx.z * share + (pack & (share - 1));
      write_whole(Splits::in(pack * splits / packs, slot), block_sum(pack));
    }
    Splits::arrive();
    Splits::wait();
  }
  each_own_pack([&](int i, int pack, int row) {
    Values values =
        splits > 1 ? sum_of(inbox + pack, splits, share * sizeof(Values)) : block_sum(pack);
    const auto biases = convert<float>(read_whole<Pack<Half, pack_size>>(&bias));
    const auto rest = convert<float>(read_whole<Pack<Half, pack_size>>(&residuals[i]));
#pragma unroll
    for (int j = 0; j < pack_size; ++j) values[j] += biases[j];
    apply<Accuracy::half>(job.epilogue, values, rest);
    write_whole(job.y + row * job.y_pitch + column, convert<Half>(values));
  });
#endif
}

template <class Half, int Rows, int Columns, int Groups>
auto kernel_with(int groups) {
  return groups == 1 ? tiled_conv_kernel<Half, Rows, Columns, 1>
                     : tiled_conv_kernel<Half, Rows, Columns, Groups>;
}

}  // namespace

void tiled_conv(const Stream& stream, const Tiling& tiling, const Convolution& conv) {
  const Tensor &x = conv.x, &w = conv.w, &y = conv.y;
  const Window& window = conv.window;
  const auto pitch = [](const Tensor& images) {
    return images ? static_cast<int>(pixel_pitch(images).value()) : 0;
  };
  const auto rows = static_cast<int>(y.count() / y.shape[1]);
  const auto columns = static_cast<int>(y.shape[1]);
  const auto k = static_cast<int>(w.count() / columns);
  const auto tiles_per_group =
      static_cast<int>(divide_up(divide_up(k, tile_k), tiling.splits * tiling.groups));
  const int stages =
      std::min(stages_for(tiling.rows, tiling.columns, tiling.groups), tiles_per_group);
  constexpr int sum_bytes = sizeof(float);
  const int group_bytes = std::max(stages * (tiling.rows + tiling.columns) * line_bytes,
                                   tiling.rows * sums_pitch(tiling.columns) * sum_bytes);
  const int inbox_bytes = tiling.splits > 1 ? tiling.rows * tiling.columns * sum_bytes : 0;
  const Grid grid{
      dim3(divide_up(rows, tiling.rows), divide_up(columns, tiling.columns), tiling.splits),
      dim3(group_threads, tiling.groups),
      static_cast<unsigned>(tiling.groups * group_bytes + inbox_bytes),
      static_cast<unsigned>(tiling.splits)};
  with_half_type(x.element, [&](auto zero) {
    using Half = decltype(zero);
    const auto halves = [](const Tensor& tensor) { return reinterpret_cast<Half*>(tensor.data); };
    const Job<Half> job{halves(x),
                        halves(w),
                        halves(conv.bias),
                        halves(conv.residual),
                        halves(y),
                        rows,
                        columns,
                        k,
                        tiles_per_group,
                        group_bytes,
                        y.shape[3],
                        y.shape[2],
                        x.shape[1],
                        window.size[1],
                        pair(x.shape, 2),
                        pair(window.strides),
                        pair(window.pads_before),
                        pair(window.dilations),
                        pair(x.strides, 2),
                        static_cast<int>(x.strides[0]),
                        static_cast<int>(w.strides[0]),
                        pitch(y),
                        pitch(conv.residual),
                        conv.epilogue,
                        conv.constant_weights,
                        x.shape[1] <= 32};
    const auto kernel = tiling.rows == 64      ? kernel_with<Half, 64, 64, 2>(tiling.groups)
                        : tiling.columns == 64 ? kernel_with<Half, 32, 64, 2>(tiling.groups)
                                               : kernel_with<Half, 32, 32, 4>(tiling.groups);
    launch(stream, grid, kernel, job);
  });
}

}  // namespace backplane::cuda::kernels
