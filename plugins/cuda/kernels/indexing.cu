// Kernels that compute where to read or write, or whose values follow from their position.
#include <backplane/kit/philox.hpp>

#include "kernels/launch.cuh"

namespace backplane::cuda::kernels {
namespace {

__global__ void iota_kernel(Integer* y, int count) {
  grid_dependency_sync();
  if (thread_index() < count) y[thread_index()] = thread_index();
}

__global__ void random_kernel(const Unsigned* key, int key_stride, unsigned sequence, float* y,
                              int count) {
  grid_dependency_sync();
  const int block = thread_index();
  if (block >= (count + 3) / 4) return;
  const kit::RandomBlock random = kit::random_block(key[0], key[key_stride], sequence, block);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (block * 4 + i < count) y[block * 4 + i] = random.values[i];
  }
}

struct Indices {
  Elements elements;
  int extent, stride;  ///< Of the axis that they select from.

  Indices(const Tensor& indices, const Tensor& into, std::size_t axis)
      : elements(indices),
        extent(static_cast<int>(into.shape[axis])),
        stride(static_cast<int>(into.strides[axis])) {}

  /// Moves `offset` by the index at `at`. False if that is out of range.
  __device__ bool follow(int at, int& offset) const {
    Integer index = elements.load<Integer>(at);
    if (index < 0) index += extent;
    if (index < 0 || index >= extent) return false;
    offset += static_cast<int>(index) * stride;
    return true;
  }
};

Shape without_axis(Shape strides, std::size_t axis) {
  strides[axis] = 0;
  return strides;
}

template <class T, int N>
__global__ void gather_kernel(const __grid_constant__ Walk<3> walk, Elements x, Indices indices,
                              Elements y) {
  grid_dependency_sync();
  if (thread_index() >= walk.count) return;
  const auto at = walk(thread_index());
  int source = at[1];
  y.store_pack(at[0], indices.follow(at[2], source) ? x.load_pack<T, N>(source) : Pack<T, N>{});
}

template <class T>
__device__ T combined(int combine, T old, T update) {
  switch (combine) {
    case BP_COMBINE_ADD: return plus(old, update);
    case BP_COMBINE_MUL: return times(old, update);
    case BP_COMBINE_MAX: return larger(old, update);
    default: return smaller(old, update);
  }
}

template <class T>
__global__ void scatter_kernel(const __grid_constant__ Walk<3> walk, Indices indices,
                               Elements updates, int combine, T* y) {
  grid_dependency_sync();
  if (thread_index() >= walk.count) return;
  const auto at = walk(thread_index());
  int target = at[1];
  if (!indices.follow(at[2], target)) return;
  const T update = updates.load<T>(at[0]);
  if (combine == BP_COMBINE_REPLACE) {
    y[target] = update;
  } else if (combine == BP_COMBINE_ADD) {
    using Summed = std::conditional_t<is_integer<T>, Unsigned, T>;
    atomicAdd(reinterpret_cast<Summed*>(y + target), static_cast<Summed>(update));
  } else {
    using Bits = std::conditional_t<sizeof(T) == 4, unsigned, Unsigned>;
    auto* const word = reinterpret_cast<Bits*>(y + target);
    for (Bits seen = *word, assumed = ~seen; seen != assumed;) {
      assumed = seen;
      T value;
      memcpy(&value, &seen, sizeof value);
      value = combined(combine, value, update);
      memcpy(&seen, &value, sizeof value);
      seen = atomicCAS(word, assumed, seen);
    }
  }
}

struct Folding {
  int count;
  Divisor packs, columns, rows;     ///< Of y.
  Divisor channels, block_columns;  ///< Of x.
  int block_rows, down, across, top, left, height, width, images;
  int strides[4];
};

constexpr int folded_together = 4;

__global__ void fold_kernel(Folding job, Elements x, Elements y) {
  grid_dependency_sync();
  int image = thread_index();
  if (image >= job.count) return;
  const int first = job.packs.peel(image) * folded_together;
  const int left = job.columns.peel(image) * job.across - job.left;
  const int top = job.rows.peel(image) * job.down - job.top;
  Pack<float, folded_together> pack;
  x.visit<float>([&](auto* items) {
#pragma unroll
    for (int i = 0; i < folded_together; ++i) {
      int within = first + i;
      const int channel = job.channels.peel(within);
      const int column = left + job.block_columns.peel(within);
      const int row = top + within;
      const bool inside = within < job.block_rows && row >= 0 && row < job.height && column >= 0 &&
                          column < job.width && image < job.images;
      const int at = image * job.strides[0] + channel * job.strides[1] + row * job.strides[2] +
                     column * job.strides[3];
      const auto value = static_cast<float>(items[inside ? at : 0]);
      pack[i] = inside ? value : 0;
    }
  });
  y.store_pack(thread_index() * folded_together, pack);
}

}  // namespace

void iota(const Stream& stream, const Tensor& y) {
  launch(stream, thread_each(y.count()), iota_kernel, reinterpret_cast<Integer*>(y.data),
         static_cast<int>(y.count()));
}

void random(const Stream& stream, const Tensor& key, std::uint32_t sequence, const Tensor& y) {
  launch(stream, thread_each(divide_up(y.count(), 4)), random_kernel,
         reinterpret_cast<const Unsigned*>(key.data), static_cast<int>(key.strides[0]), sequence,
         reinterpret_cast<float*>(y.data), static_cast<int>(y.count()));
}

void gather(const Stream& stream, const Tensor& x, const Tensor& indices, std::size_t axis,
            const Tensor& y) {
  constexpr int wide = 8;
  Shape shape = y.shape;
  Shape strides[] = {y.strides, without_axis(x.strides, axis), indices.strides};
  const std::size_t last = y.rank() - 1;
  const bool copies_rows = compute_element(x.element) == BP_F32 && axis != last &&
                           shape[last] % wide == 0 && indices.strides[last] == 0 &&
                           x.is_aligned() && has_aligned_rows(x) && y.is_aligned() &&
                           has_aligned_rows(y);
  if (copies_rows) {
    shape[last] /= wide;
    strides[0][last] = strides[1][last] = wide;
  }
  const Walk<3> walk(shape, {strides, 3});
  with_working_type(x.element, [&](auto zero) {
    launch(stream, thread_each(walk.count),
           copies_rows ? gather_kernel<float, wide> : gather_kernel<decltype(zero), 1>, walk, x,
           Indices(indices, x, axis), y);
  });
}

void scatter(const Stream& stream, const Tensor& indices, const Tensor& updates, std::size_t axis,
             int combine, const Tensor& y) {
  const Walk<3> walk(updates.shape,
                     {updates.strides, without_axis(y.strides, axis), indices.strides});
  with_working_type(y.element, [&](auto zero) {
    using T = decltype(zero);
    launch(stream, thread_each(walk.count), scatter_kernel<T>, walk, Indices(indices, y, axis),
           updates, combine, reinterpret_cast<T*>(y.data));
  });
}

void fold_blocks(const Stream& stream, const Tensor& x, const Window& block, const Tensor& y) {
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  Folding job{narrow(y.count() / folded_together),
              y.shape[1] / folded_together,
              y.shape[3],
              y.shape[2],
              x.shape[1],
              block.size[1],
              narrow(block.size[0]),
              narrow(block.strides[0]),
              narrow(block.strides[1]),
              narrow(block.pads_before[0]),
              narrow(block.pads_before[1]),
              narrow(x.shape[2]),
              narrow(x.shape[3]),
              narrow(x.shape[0]),
              {}};
  std::transform(x.strides.begin(), x.strides.end(), job.strides, narrow);
  launch(stream, thread_each(job.count), fold_kernel, job, x, y);
}

}  // namespace backplane::cuda::kernels
