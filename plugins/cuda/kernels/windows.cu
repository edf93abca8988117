// Pooling, and the plain loops behind convolutions and matrix products.
#include "kernels/launch.cuh"

namespace backplane::cuda::kernels {
namespace {

/// A tensor with three spatial axes; those that it lacks come first, with extent 1.
struct Volume {
  Elements elements;
  int shape[5] = {1, 1, 1, 1, 1};
  int strides[5] = {};

  Volume(const Tensor& tensor) : elements(tensor) {
    for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
      const std::size_t place = axis < 2 ? axis : axis + 5 - tensor.rank();
      shape[place] = static_cast<int>(tensor.shape[axis]);
      strides[place] = static_cast<int>(tensor.strides[axis]);
    }
  }

  __device__ int at(int image, int channel, int3 p) const {
    return image * strides[0] + channel * strides[1] + p.x * strides[2] + p.y * strides[3] +
           p.z * strides[4];
  }
  __device__ bool holds(int3 p) const {
    return p.x >= 0 && p.x < shape[2] && p.y >= 0 && p.y < shape[3] && p.z >= 0 && p.z < shape[4];
  }
  __device__ int position(int3 p) const { return (p.x * shape[3] + p.y) * shape[4] + p.z; }
};

struct Taps {
  int size[3] = {1, 1, 1}, pads[3] = {}, dilations[3] = {1, 1, 1};
  Divisor strides[3] = {1, 1, 1};

  Taps(const Window& window) {
    for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
      const std::size_t place = axis + 3 - window.size.size();
      size[place] = static_cast<int>(window.size[axis]);
      pads[place] = static_cast<int>(window.pads_before[axis]);
      dilations[place] = static_cast<int>(window.dilations[axis]);
      strides[place] = window.strides[axis];
    }
  }

  __device__ int count() const { return size[0] * size[1] * size[2]; }
  __device__ int number(int3 tap) const { return (tap.x * size[1] + tap.y) * size[2] + tap.z; }
  __device__ int input(int axis, int output, int tap) const {
    return output * strides[axis].value - pads[axis] + tap * dilations[axis];
  }
  __device__ int3 input(int3 output, int3 tap) const {
    return {input(0, output.x, tap.x), input(1, output.y, tap.y), input(2, output.z, tap.z)};
  }
  /// The output whose window has that tap on the input, or -1.
  __device__ int output(int axis, int input, int tap) const {
    int place = input + pads[axis] - tap * dilations[axis];
    return place >= 0 && strides[axis].peel(place) == 0 ? place : -1;
  }

  /// Calls the visitor with each tap of an output's window that falls on x, and where it falls.
  template <class Visitor>
  __device__ void each_input(int3 output, const Volume& x, Visitor&& visitor) const {
    each(x, visitor, [&](int axis, int tap) {
      return input(axis, axis == 0 ? output.x : axis == 1 ? output.y : output.z, tap);
    });
  }
  /// Calls the visitor with each tap that puts an input in a window of y, and which window.
  template <class Visitor>
  __device__ void each_output(int3 input, const Volume& y, Visitor&& visitor) const {
    each(y, visitor, [&](int axis, int tap) {
      return output(axis, axis == 0 ? input.x : axis == 1 ? input.y : input.z, tap);
    });
  }

 private:
  template <class Visitor, class Locate>
  __device__ void each(const Volume& within, Visitor& visitor, Locate locate) const {
    const auto misses = [&](int axis, int tap, int& place) {
      place = locate(axis, tap);
      return place < 0 || place >= within.shape[2 + axis];
    };
    int3 tap, place;
#pragma unroll 1
    for (tap.x = 0; tap.x < size[0]; ++tap.x) {
      if (misses(0, tap.x, place.x)) continue;
#pragma unroll 1
      for (tap.y = 0; tap.y < size[1]; ++tap.y) {
        if (misses(1, tap.y, place.y)) continue;
#pragma unroll 1
        for (tap.z = 0; tap.z < size[2]; ++tap.z) {
          if (!misses(2, tap.z, place.z)) visitor(tap, place);
        }
      }
    }
  }
};

struct Point {
  int image, channel;
  int3 place;
};

/// Numbers the elements of a volume in the order of its memory, `together` channels at a time.
struct Numbering {
  int count, together;
  bool channels_last;
  Divisor channels, extents[3];

  Numbering(const Volume& of, int channels_together = 1)
      : together(channels_together),
        channels_last(of.strides[1] == 1),
        channels(of.shape[1] / together),
        extents{of.shape[2], of.shape[3], of.shape[4]} {
    count = of.shape[0] * channels.value * of.shape[2] * of.shape[3] * of.shape[4];
  }

  __device__ Point operator()(int number) const {
    Point point;
    if (channels_last) point.channel = channels.peel(number) * together;
    point.place.z = extents[2].peel(number);
    point.place.y = extents[1].peel(number);
    point.place.x = extents[0].peel(number);
    if (!channels_last) point.channel = channels.peel(number);
    point.image = number;
    return point;
  }
};

struct Pooling {
  Taps taps;
  Volume x, y, dx;  ///< For a gradient, y is dy.
  Numbering threads;
  int op;
  bool count_pads;
};

template <class T, int N>
struct Maxima {
  Pack<T, N> values;
  Pack<int, N> positions;
};

/// `name` gives the position from the tap and its place.
template <class T, int N, class Name>
__device__ Maxima<T, N> maxima(const Pooling& job, const Point& point, int3 output, Name name) {
  Maxima<T, N> best{Pack<T, N>::filled(lowest_value<T>(job.x.elements.element)),
                    Pack<int, N>::filled(-1)};
  job.taps.each_input(output, job.x, [&](int3 tap, int3 place) {
    const auto values = job.x.elements.load_pack<T, N>(job.x.at(point.image, point.channel, place));
    const int position = name(tap, place);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const T old = best.values[i];
      if (best.positions[i] < 0 || (old == old && !(values[i] <= old))) {
        best.values[i] = values[i];
        best.positions[i] = position;
      }
    }
  });
  return best;
}

template <class T, int N>
__device__ Maxima<T, N> maxima(const Pooling& job, const Point& point, int3 output) {
  return maxima<T, N>(job, point, output, [&](int3, int3 place) { return job.x.position(place); });
}

constexpr int pooled_together = 8;
using WinningTaps = Pack<std::uint8_t, pooled_together>;

template <class T, int N>
__global__ void __launch_bounds__(block_threads) pool_kernel(const __grid_constant__ Pooling job) {
  grid_dependency_sync();
  if (thread_index() >= job.threads.count) return;
  const Point point = job.threads(thread_index());
  const int at = job.y.at(point.image, point.channel, point.place);
  if (N == 1 && job.op == BP_OP_MAX_POOL_INDEX) {
    job.y.elements.as<Integer>()[at] = maxima<T, N>(job, point, point.place).positions[0];
  } else if (job.op == BP_OP_MAX_POOL) {
    auto best = Pack<T, N>::filled(lowest_value<T>(job.x.elements.element));
    job.taps.each_input(point.place, job.x, [&](int3, int3 place) {
      const auto values =
          job.x.elements.load_pack<T, N>(job.x.at(point.image, point.channel, place));
#pragma unroll
      for (int i = 0; i < N; ++i) best[i] = larger(best[i], values[i]);
    });
    job.y.elements.store_pack(at, best);
  } else if constexpr (!is_integer<T>) {
    Pack<T, N> sums{};
    int count = 0;
    job.taps.each_input(point.place, job.x, [&](int3, int3 place) {
      const auto values =
          job.x.elements.load_pack<T, N>(job.x.at(point.image, point.channel, place));
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += values[i];
      ++count;
    });
    const T share = T(1) / (job.count_pads ? job.taps.count() : max(count, 1));
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] *= share;
    job.y.elements.store_pack(at, sums);
  }
}

/// Each input collects from the windows that hold it, so nothing is added atomically.
template <class T, int N>
__global__ void __launch_bounds__(block_threads)
    pool_gradient_kernel(const __grid_constant__ Pooling job) {
  grid_dependency_sync();
  if (thread_index() >= job.threads.count) return;
  const Point point = job.threads(thread_index());
  Pack<T, N> sums{};
  job.taps.each_output(point.place, job.y, [&](int3, int3 output) {
    const auto dy = job.y.elements.load_pack<T, N>(job.y.at(point.image, point.channel, output));
    if (job.x.elements) {
      const auto winners = maxima<T, N>(job, point, output).positions;
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += winners[i] == job.x.position(point.place) ? dy[i] : 0;
    } else {
      int count = job.count_pads ? job.taps.count() : 0;
      if (!job.count_pads) job.taps.each_input(output, job.dx, [&](int3, int3) { ++count; });
      const T share = T(1) / count;
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += dy[i] * share;
    }
  });
  job.dx.elements.store_pack(job.dx.at(point.image, point.channel, point.place), sums);
}

/// Where the windows tile the input, a thread takes a whole one, and looks for its maxima once.
__global__ void __launch_bounds__(block_threads)
    tiled_max_gradient_kernel(const __grid_constant__ Pooling job) {
  constexpr int together = pooled_together;
  grid_dependency_sync();
  if (thread_index() >= job.threads.count) return;
  const Point point = job.threads(thread_index());
  const auto dy =
      job.y.elements.load_pack<float, together>(job.y.at(point.image, point.channel, point.place));
  const auto winners = maxima<float, together>(job, point, point.place).positions;
  job.taps.each_input(point.place, job.dx, [&](int3, int3 place) {
    Pack<float, together> dx;
#pragma unroll
    for (int i = 0; i < together; ++i) dx[i] = winners[i] == job.x.position(place) ? dy[i] : 0;
    job.dx.elements.store_pack(job.dx.at(point.image, point.channel, place), dx);
  });
}

/// Where windows overlap, this one notes which of its taps wins each, and the next collects dy.
__global__ void __launch_bounds__(block_threads)
    winning_taps_kernel(const __grid_constant__ Pooling job, WinningTaps* winners) {
  grid_dependency_sync();
  if (thread_index() >= job.threads.count) return;
  const Point point = job.threads(thread_index());
  const auto number = [&](int3 tap, int3) { return job.taps.number(tap); };
  write_whole(winners + thread_index(),
              convert<std::uint8_t>(
                  maxima<float, pooled_together>(job, point, point.place, number).positions));
}

__global__ void __launch_bounds__(block_threads)
    collect_winners_kernel(const __grid_constant__ Pooling job, const WinningTaps* winners) {
  grid_dependency_sync();
  if (thread_index() >= job.threads.count) return;
  const Point point = job.threads(thread_index());
  const int pixels = job.y.shape[2] * job.y.shape[3] * job.y.shape[4];
  Pack<float, pooled_together> sums{};
  job.taps.each_output(point.place, job.y, [&](int3 tap, int3 output) {
    const int pixel = point.image * pixels + job.y.position(output);
    const auto taps = read_whole<WinningTaps>(winners + (pixel * job.y.shape[1] + point.channel) /
                                                            pooled_together);
    const auto dy = job.y.elements.load_pack<float, pooled_together>(
        job.y.at(point.image, point.channel, output));
#pragma unroll
    for (int i = 0; i < pooled_together; ++i)
      sums[i] += taps[i] == job.taps.number(tap) ? dy[i] : 0;
  });
  job.dx.elements.store_pack(job.dx.at(point.image, point.channel, point.place), sums);
}

bool tiles_exactly(const Window& window, const Shape& x, const Shape& y) {
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    if (window.strides[axis] != window.size[axis] || window.pads_before[axis] != 0 ||
        window.dilations[axis] != 1 || y[2 + axis] * window.size[axis] != x[2 + axis]) {
      return false;
    }
  }
  return true;
}

/// Whether a thread can take several channels of each tensor as one vector.
bool packs_channels(Span<const Tensor> tensors) {
  return std::all_of(tensors.begin(), tensors.end(), [](Tensor tensor) {
    if (!tensor) return true;
    tensor.transpose(channels_last(tensor.rank()));
    return compute_element(tensor.element) == BP_F32 && tensor.is_aligned() &&
           has_aligned_rows(tensor) && tensor.shape.back() % pooled_together == 0;
  });
}

struct DirectConv {
  Taps taps;
  Volume x, w, y;
  Numbering results, outputs;
  int filters_per_group;
};

template <class T>
__global__ void conv_kernel(const __grid_constant__ DirectConv job) {
  grid_dependency_sync();
  if (thread_index() >= job.results.count) return;
  const Point y = job.results(thread_index());
  const int group_channels = job.w.shape[1];
  const int first = y.channel / job.filters_per_group * group_channels;
  T sum = 0;
  job.taps.each_input(y.place, job.x, [&](int3 tap, int3 place) {
#pragma unroll 1
    for (int channel = 0; channel < group_channels; ++channel) {
      sum += job.x.elements.load<T>(job.x.at(y.image, first + channel, place)) *
             job.w.elements.load<T>(job.w.at(y.channel, channel, tap));
    }
  });
  job.y.elements.store(job.y.at(y.image, y.channel, y.place), sum);
}

template <class T>
__global__ void conv_input_gradient_kernel(const __grid_constant__ DirectConv job) {
  grid_dependency_sync();
  if (thread_index() >= job.results.count) return;
  const Point x = job.results(thread_index());
  const int group_channels = job.w.shape[1];
  const int first = x.channel / group_channels * job.filters_per_group;
  T sum = 0;
  job.taps.each_output(x.place, job.y, [&](int3 tap, int3 place) {
#pragma unroll 1
    for (int filter = first; filter < first + job.filters_per_group; ++filter) {
      sum += job.y.elements.load<T>(job.y.at(x.image, filter, place)) *
             job.w.elements.load<T>(job.w.at(filter, x.channel % group_channels, tap));
    }
  });
  job.x.elements.store(job.x.at(x.image, x.channel, x.place), sum);
}

/// A block takes a weight.
template <class T>
__global__ void conv_weight_gradient_kernel(const __grid_constant__ DirectConv job) {
  grid_dependency_sync();
  const Point w = job.results(static_cast<int>(blockIdx.x));
  const int channel = w.image / job.filters_per_group * job.w.shape[1] + w.channel;
  T sum = 0;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < job.outputs.count; i += blockDim.x) {
    const Point y = job.outputs(i);
    const int3 place = job.taps.input(y.place, w.place);
    if (!job.x.holds(place)) continue;
    sum += job.x.elements.load<T>(job.x.at(y.image, channel, place)) *
           job.y.elements.load<T>(job.y.at(y.image, w.image, y.place));
  }
  sum = sum_across(sum);
  if (threadIdx.x == 0) job.w.elements.store(job.w.at(w.image, w.channel, w.place), sum);
}

template <class T>
__global__ void matmul_kernel(const __grid_constant__ Walk<3> walk, Elements a, int a_step,
                              Elements b, int b_step, int k_extent, Elements y) {
  grid_dependency_sync();
  if (thread_index() >= walk.count) return;
  const auto at = walk(thread_index());
  T sum = 0;
#pragma unroll 1
  for (int k = 0; k < k_extent; ++k) {
    sum = plus(sum, times(a.load<T>(at[1] + k * a_step), b.load<T>(at[2] + k * b_step)));
  }
  y.store(at[0], sum);
}

}  // namespace

void pool(const Stream& stream, bp_op op, const Window& window, bool count_pads, const Tensor& x,
          const Tensor& y) {
  const bool packs = packs_channels({x, y});
  const Numbering threads(y, packs ? pooled_together : 1);
  const Pooling job{window, x, y, Tensor{}, threads, static_cast<int>(op), count_pads};
  with_working_type(x.element, [&](auto zero) {
    launch(stream, thread_each(threads.count),
           packs ? pool_kernel<float, pooled_together> : pool_kernel<decltype(zero), 1>, job);
  });
}

void pool_gradient(const Stream& stream, const Window& window, bool count_pads, const Tensor& x,
                   const Tensor& dy, const Tensor& dx, void* workspace) {
  const bool packs = packs_channels({x, dy, dx});
  const bool by_window = packs && x && tiles_exactly(window, dx.shape, dy.shape);
  const Numbering threads(by_window ? dy : dx, packs ? pooled_together : 1);
  const Pooling job{window, x, dy, dx, threads, 0, count_pads};
  if (by_window) return launch(stream, thread_each(threads.count), tiled_max_gradient_kernel, job);
  if (packs && x && product(window.size) <= UINT8_MAX) {
    auto* const winners = static_cast<WinningTaps*>(workspace);
    Pooling windows = job;
    windows.threads = Numbering(dy, pooled_together);
    launch(stream, thread_each(windows.threads.count), winning_taps_kernel, windows, winners);
    return launch(stream, thread_each(threads.count), collect_winners_kernel, job, winners);
  }
  with_float_type(dy.element, [&](auto zero) {
    launch(stream, thread_each(threads.count),
           packs ? pool_gradient_kernel<float, pooled_together>
                 : pool_gradient_kernel<decltype(zero), 1>,
           job);
  });
}

void direct_conv(const Stream& stream, bp_op op, const Window& window, std::int64_t groups,
                 const Tensor& x, const Tensor& w, const Tensor& y) {
  Volume one_filter(y);
  one_filter.shape[1] = 1;
  const Volume result(op == BP_OP_CONV ? y : op == BP_OP_CONV_INPUT_GRAD ? x : w);
  const DirectConv job{window, x, w, y, result, one_filter, static_cast<int>(w.shape[0] / groups)};
  with_float_type(x.element, [&](auto zero) {
    using T = decltype(zero);
    if (op == BP_OP_CONV_WEIGHT_GRAD) {
      return launch(stream, {dim3(job.results.count)}, conv_weight_gradient_kernel<T>, job);
    }
    launch(stream, thread_each(job.results.count),
           op == BP_OP_CONV ? conv_kernel<T> : conv_input_gradient_kernel<T>, job);
  });
}

void direct_matmul(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& y) {
  const Walk<3> walk(y.shape, {y.strides, Shape{a.strides[0], a.strides[1], 0},
                               Shape{b.strides[0], 0, b.strides[2]}});
  with_working_type(a.element, [&](auto zero) {
    launch(stream, thread_each(walk.count), matmul_kernel<decltype(zero)>, walk, a,
           static_cast<int>(a.strides[2]), b, static_cast<int>(b.strides[1]),
           static_cast<int>(a.shape[2]), y);
  });
}

}  // namespace backplane::cuda::kernels
