// Reductions. The order of every sum is fixed, so results repeat.
#include "kernels/launch.cuh"

namespace backplane::cuda::kernels {
namespace {

/// How a block's threads divide between outputs and the terms of each.
struct Division {
  Shape terms;
  int outputs_per_block, threads_per_output;
  bool terms_adjacent;  ///< Whether neighbouring threads take neighbouring terms, or outputs.

  Division(const Layout& x, const Shape& result) : terms(x.shape) {
    for (std::size_t axis = 0; axis < x.rank(); ++axis) terms[axis] /= result[axis];
    const Axis innermost = merge_axes(x.shape, {x.strides, mask(result)}).front();
    terms_adjacent = innermost.strides[1] == 0;
    const std::int64_t useful = power_of_two(divide_up(product(terms), terms_adjacent ? 4 : 8));
    // Whole lines of the cache serve a large tensor best, and more blocks a small one.
    const std::int64_t line = x.count() > (1 << 17) && innermost.strides[0] == 1 ? warp_threads : 8;
    const std::int64_t room =
        block_threads / (terms_adjacent ? 1 : std::min(power_of_two(product(result)), line));
    threads_per_output = static_cast<int>(std::min(useful, room));
    outputs_per_block = block_threads / threads_per_output;
  }

  /// Strides that are zero on the reduced axes.
  static Shape mask(const Shape& result) {
    return kit::View{Layout::dense(BP_F32, result)}.broadcast(result).strides;
  }
};

struct Reduction {
  Walk<2> outputs;
  Walk<1> terms;
  Elements x, y;
  int op, part_stride, threads_per_output;
  bool terms_adjacent, squares;
  int packed_y_step;  ///< Between the outputs of a pack, or 0 if it holds terms of one output.
  double divisor;
};

template <class T>
__device__ T reduced(int op, T a, T b) {
  if (op == BP_OP_REDUCE_SUM) return plus(a, b);
  if (op == BP_OP_REDUCE_PROD) return times(a, b);
  return op == BP_OP_REDUCE_MAX ? larger(a, b) : smaller(a, b);
}

template <class T>
__device__ T neutral(int op) {
  const T lowest = lowest_value<T>(BP_I64);
  if (op == BP_OP_REDUCE_MAX) return lowest;
  return op == BP_OP_REDUCE_MIN ? negated(lowest + 1) : op == BP_OP_REDUCE_PROD ? 1 : 0;
}

template <class T, int N>
__device__ void reduce_into(Pack<T, N>& totals, int op, const Pack<T, N>& values) {
  const auto each = [&](int known) {
#pragma unroll
    for (int i = 0; i < N; ++i) totals[i] = reduced(known, totals[i], values[i]);
  };
  N > 1 && op == BP_OP_REDUCE_SUM ? each(BP_OP_REDUCE_SUM) : each(op);
}

constexpr int reduced_together = 8;

/// Each term is a pack of N neighbouring elements.
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    reduce_kernel(const __grid_constant__ Reduction job) {
  using Values = Pack<T, N>;
  constexpr int in_flight = N == 1 ? 8 : 4;
  const int members = job.threads_per_output;
  const int outputs_per_block = block_threads / members;
  const int thread = static_cast<int>(threadIdx.x);
  const int member = job.terms_adjacent ? thread % members : thread / outputs_per_block;
  const int output = static_cast<int>(blockIdx.x) * outputs_per_block +
                     (job.terms_adjacent ? thread / members : thread % outputs_per_block);
  const bool active = output < job.outputs.count;
  const auto at = job.outputs(active ? output : 0);
  grid_dependency_sync();

  Values total = Values::filled(neutral<T>(job.op));
  const unsigned step = gridDim.y * members;
  const unsigned count = active ? job.terms.count : 0;
  job.x.visit<T>([&](auto* items) {
    for (unsigned first = blockIdx.y * members + member; first < count; first += in_flight * step) {
      int offsets[in_flight];
      Values values[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int term = static_cast<int>(min(first + i * step, count - 1));
        offsets[i] = job.terms.rank == 1 ? term * job.terms.strides[0][0] : job.terms(term)[0];
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if constexpr (N == 1) {
          values[i][0] = static_cast<T>(items[at[0] + offsets[i]]);
        } else {
          using Stored = Pack<std::decay_t<decltype(*items)>, N>;
          values[i] = convert<T>(read_whole<Stored>(items + at[0] + offsets[i]));
        }
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
#pragma unroll
        for (int j = 0; j < N && job.squares; ++j) values[i][j] = times(values[i][j], values[i][j]);
        if (first + i * step < count) reduce_into(total, job.op, values[i]);
      }
    }
  });

#pragma unroll
  for (int i = 1; i < N && job.packed_y_step == 0; ++i)
    total[0] = reduced(job.op, total[0], total[i]);
  __shared__ Values totals[block_threads];
  const int spacing = job.terms_adjacent ? 1 : outputs_per_block;
  for (int half = members / 2; half > 0; half /= 2) {
    if (job.terms_adjacent && job.packed_y_step == 0 && half < warp_threads) {
      total[0] = reduced(job.op, total[0], __shfl_down_sync(all_lanes, total[0], half));
      continue;
    }
    if (member >= half && member < 2 * half) totals[thread] = total;
    __syncthreads();
    if (member < half) reduce_into(total, job.op, totals[thread + half * spacing]);
  }
  if (!active || member != 0) return;
#pragma unroll
  for (int i = 0; i < N && (i == 0 || job.packed_y_step != 0); ++i) {
    if constexpr (!is_integer<T>) total[i] /= static_cast<T>(job.divisor);
    job.y.store(at[1] + static_cast<int>(blockIdx.y) * job.part_stride + i * job.packed_y_step,
                total[i]);
  }
}

/// A reduction of packs along x's contiguous axis, where there is enough to gain by it.
struct Packing {
  Layout x, y;
  int y_step = 0;
  bool is_packed = false;

  Packing(const Layout& input, const Layout& output, bool is_aligned) : x(input), y(output) {
    if (!is_aligned || compute_element(x.element) != BP_F32 || x.count() < (1 << 17)) return;
    // Neighbouring axes that are both reduced, or both kept, may fill a pack only together.
    const std::vector<Axis> axes =
        merge_axes(x.shape, {x.strides, kit::View{output}.broadcast(x.shape).strides});
    const auto is_aligned_axis = [&](const Axis& axis) {
      return axis.strides[0] * input.element_size() % vector_bytes == 0;
    };
    is_packed = axes[0].strides[0] == 1 && axes[0].extent % reduced_together == 0 &&
                std::all_of(axes.begin() + 1, axes.end(), is_aligned_axis);
    if (!is_packed) return;
    x.shape = x.strides = y.shape = y.strides = {};
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      const int size = axis + 1 == axes.rend() ? reduced_together : 1;
      x.shape.push_back(axis->extent / size);
      x.strides.push_back(axis->strides[0] * size);
      y.shape.push_back(axis->strides[1] == 0 ? 1 : axis->extent / size);
      y.strides.push_back(axis->strides[1] * size);
    }
    y_step = static_cast<int>(axes[0].strides[1]);
  }
};

struct PeakTensors {
  struct {
    Elements x;
    int count;
    unsigned end_block;
  } items[max_peak_tensors];
};

__global__ void __launch_bounds__(block_threads)
    peaks_kernel(const __grid_constant__ PeakTensors tensors, float* y) {
  constexpr int each = 16;
  int index = 0;
  while (blockIdx.x >= tensors.items[index].end_block) ++index;
  const auto& [x, count, end_block] = tensors.items[index];
  const unsigned block = blockIdx.x - (index == 0 ? 0 : tensors.items[index - 1].end_block);
  const int last = count - 1, first = static_cast<int>(block * each * block_threads + threadIdx.x);
  grid_dependency_sync();
  float values[each];
  x.visit<float>([&](auto* items) {
#pragma unroll
    for (int i = 0; i < each; ++i)
      values[i] = static_cast<float>(items[min(first + i * block_threads, last)]);
  });
  float peak = 0;
#pragma unroll
  for (const float value : values) peak = larger(peak, fabsf(value));
  peak = combine_across(peak, [](float a, float b) { return larger(a, b); });
  if (threadIdx.x == 0) y[blockIdx.x] = peak;
}

}  // namespace

std::int64_t reduction_parts(const Capabilities& gpu, const Layout& x, const Shape& result) {
  const Packing packing(x, Layout::dense(x.element, result, x.order()), true);
  const Division division(packing.x, packing.y.shape);
  const std::int64_t blocks = divide_up(packing.y.count(), division.outputs_per_block);
  const std::int64_t terms_per_thread = product(division.terms) / division.threads_per_output;
  if (terms_per_thread <= 32) return 1;
  return std::clamp<std::int64_t>(4 * gpu.multiprocessors / blocks, 1, terms_per_thread / 8);
}

void reduce(const Stream& stream, bp_op op, const Tensor& x, double divisor, const Tensor& y,
            std::int64_t parts, std::int64_t part_stride) {
  const Packing packing(x, y, x.is_aligned());
  const Shape& result = packing.y.shape;
  const Division division(packing.x, result);
  const Reduction job{{result, {packing.x.strides, packing.y.strides}},
                      {division.terms, {packing.x.strides}},
                      x,
                      y,
                      static_cast<int>(op == BP_OP_MUL ? bp_op{BP_OP_REDUCE_SUM} : op),
                      static_cast<int>(part_stride),
                      division.threads_per_output,
                      division.terms_adjacent,
                      op == BP_OP_MUL,
                      packing.y_step,
                      divisor};
  const dim3 blocks(divide_up(product(result), division.outputs_per_block), parts);
  with_working_type(x.element, [&](auto zero) {
    launch(stream, {blocks},
           packing.is_packed ? reduce_kernel<float, reduced_together>
                             : reduce_kernel<decltype(zero), 1>,
           job);
  });
}

void peaks(const Stream& stream, Span<const Tensor> tensors, const Tensor& y) {
  PeakTensors job{};
  unsigned blocks = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    blocks += peak_blocks(tensors[i].count());
    job.items[i] = {tensors[i], static_cast<int>(tensors[i].count()), blocks};
  }
  launch(stream, {blocks}, peaks_kernel, job, reinterpret_cast<float*>(y.data));
}

}  // namespace backplane::cuda::kernels
