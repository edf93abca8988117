// Launching kernels, and finding a thread's elements.
#pragma once

#include "kernels/elements.cuh"

namespace backplane::cuda::kernels {

inline constexpr int block_threads = 256;
inline constexpr int warp_threads = 32;
inline constexpr unsigned all_lanes = 0xFFFFFFFFU;

struct Grid {
  dim3 blocks;
  dim3 threads = block_threads;
  unsigned shared_bytes = 0;
  unsigned cluster_depth = 1;   ///< Along z.
  bool is_cooperative = false;  ///< Whether all blocks must run at once.
};

inline Grid thread_each(std::int64_t count) {
  return {static_cast<unsigned>(divide_up(count, block_threads))};
}

/// Two neighbouring extents, as a kernel takes them.
inline int2 pair(const Shape& values, std::size_t first = 0) {
  return {static_cast<int>(values[first]), static_cast<int>(values[first + 1])};
}

template <class... Parameters, class... Arguments>
void launch(const Stream& stream, const Grid& grid, void (*kernel)(Parameters...),
            const Arguments&... arguments) {
  // The limit belongs to the kernel, which other threads launch too, so it is always the same.
  if (grid.shared_bytes > 48 * 1024) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               stream.gpu.shared_bytes),
          "reserving shared memory");
  }
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (grid.is_cooperative) {
    attributes[count].id = cudaLaunchAttributeCooperative;
    attributes[count++].val.cooperative = 1;
  } else if (stream.dependent_launch) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_depth > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {1, 1, grid.cluster_depth};
  }
  const cudaLaunchConfig_t config{grid.blocks,   grid.threads, grid.shared_bytes,
                                  stream.handle, attributes,   count};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

/// Every thread calls this before it touches anything but constants, or returns. It waits for the
/// previous kernel, and then lets the next one be set up. A cooperative kernel does without.
__device__ inline void grid_dependency_sync() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline int thread_index() {
  return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
}

/// Divides numbers below 2^31 by multiplying.
struct Divisor {
  int value;
  unsigned multiplier;
  unsigned shift;

  Divisor() = default;
  Divisor(std::int64_t divisor) : value(static_cast<int>(divisor)), shift(0) {
    while ((std::int64_t{1} << shift) < divisor) ++shift;
    const std::int64_t excess = (std::int64_t{1} << shift) - divisor;
    multiplier = static_cast<unsigned>((excess << 32) / divisor + 1);
  }

  __device__ int divide(int number) const {
    const auto bits = static_cast<unsigned>(number);
    return static_cast<int>((__umulhi(bits, multiplier) + bits) >> shift);
  }
  /// Gives the remainder, and leaves the quotient in `number`.
  __device__ int peel(int& number) const {
    const int whole = number;
    number = divide(whole);
    return whole - number * value;
  }
};

/// Turns a position in a shape into an offset in each of N tensors.
template <int N>
struct Walk {
  int count = 1;
  int rank = 0;
  Divisor extents[BP_MAX_RANK];
  int strides[BP_MAX_RANK][N];

  Walk(const Shape& shape, Span<const Shape> all_strides) : Walk(merge_axes(shape, all_strides)) {}
  explicit Walk(const std::vector<Axis>& axes) {
    for (const Axis& axis : axes) {
      count *= static_cast<int>(axis.extent);
      extents[rank] = axis.extent;
      for (int i = 0; i < N; ++i) strides[rank][i] = static_cast<int>(axis.strides[i]);
      ++rank;
    }
  }

  struct Offsets {
    int of[N];
    __device__ int operator[](int tensor) const { return of[tensor]; }
  };

  __device__ Offsets operator()(int position) const {
    Offsets offsets{};
#pragma unroll 1
    for (int axis = 0; axis < rank; ++axis) {
      const int coordinate = extents[axis].peel(position);
#pragma unroll
      for (int i = 0; i < N; ++i) offsets.of[i] += coordinate * strides[axis][i];
    }
    return offsets;
  }
};

/// A tensor of up to four axes, such as a batch of attention heads.
struct Heads {
  Elements elements;
  int strides[4] = {};

  Heads() = default;
  Heads(const Tensor& tensor) : elements(tensor) {
    std::copy(tensor.strides.begin(), tensor.strides.end(), strides);
  }

  __device__ int row(int batch, int head, int token) const {
    return batch * strides[0] + head * strides[1] + token * strides[2];
  }
  /// Of a vector of int64.
  __device__ int clamped(int position, int lowest, int highest) const {
    const Integer value = elements.as<Integer>()[position * strides[0]];
    return static_cast<int>(min(max(value, Integer{lowest}), Integer{highest}));
  }
};

/// The shape with one element for each row.
inline Shape rows_of(Shape shape) {
  shape[shape.size() - 1] = 1;
  return shape;
}

/// Combines a value from each thread along x, and gives the result to them all. The block is either
/// one warp wide, or one row of whole warps.
template <class T, class Combine>
__device__ T combine_across(T value, Combine combine) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  if (blockDim.x == warp_threads) return value;
  __shared__ T warps[warp_threads];
  __syncthreads();
  if (threadIdx.x % warp_threads == 0) warps[threadIdx.x / warp_threads] = value;
  __syncthreads();
  value = warps[0];
  for (unsigned warp = 1; warp < blockDim.x / warp_threads; ++warp) {
    value = combine(value, warps[warp]);
  }
  return value;
}

__device__ inline float sum_across_warp(float value) {
#pragma unroll
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(all_lanes, value, distance);
  }
  return value;
}

template <class T>
__device__ T sum_across(T value) {
  return combine_across(value, [](T a, T b) { return a + b; });
}

}  // namespace backplane::cuda::kernels
