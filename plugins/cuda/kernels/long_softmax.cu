// Softmax over many long rows, such as logits. A block goes over its row twice: for a running
// maximum and sum, and then from the cache for the results. Rows may start anywhere.
#include "kernels/activation.cuh"
#include "kernels/launch.cuh"
#include "kernels/rows.hpp"

namespace backplane::cuda::kernels {
namespace {

constexpr int row_threads = 512, row_vectors = 4;

/// As the aligned vectors that it touches.
template <class Stored>
class LongRow {
 public:
  static constexpr int size = vector_bytes / sizeof(Stored);
  using Vector = Pack<Stored, size>;
  using Values = Pack<float, row_vectors * size>;

  __device__ LongRow(int begin, int length) : begin_(begin), end_(begin + length) {}

  /// Gives the visitor the place of each of the thread's batches, and its values. Those beyond the
  /// row are -infinity.
  template <class Visitor>
  __device__ void each(const Stored* x, Visitor visitor) const {
#pragma unroll 1
    for (int first = (begin_ / size + threadIdx.x) * size; first < end_;
         first += row_vectors * step) {
      Vector vectors[row_vectors];
#pragma unroll
      for (int i = 0; i < row_vectors; ++i) {
        const int at = first + i * step;
        if (is_whole(at)) {
          vectors[i] = read_whole<Vector>(x + at);
          continue;
        }
#pragma unroll
        for (int j = 0; j < size; ++j)
          vectors[i][j] = holds(at + j) ? x[at + j] : Stored(-INFINITY);
      }
      Values values;
#pragma unroll
      for (int i = 0; i < row_vectors * size; ++i)
        values[i] = static_cast<float>(vectors[i / size][i % size]);
      visitor(first, values);
    }
  }

  __device__ void store(Stored* y, int first, const Values& values) const {
#pragma unroll
    for (int i = 0; i < row_vectors; ++i) {
      const int at = first + i * step;
      Vector vector;
#pragma unroll
      for (int j = 0; j < size; ++j) vector[j] = static_cast<Stored>(values[i * size + j]);
      if (is_whole(at)) {
        write_whole(y + at, vector);
        continue;
      }
#pragma unroll
      for (int j = 0; j < size; ++j) {
        if (holds(at + j)) y[at + j] = vector[j];
      }
    }
  }

 private:
  static constexpr int step = row_threads * size;

  __device__ bool holds(int at) const { return at >= begin_ && at < end_; }
  __device__ bool is_whole(int at) const { return at >= begin_ && at + size <= end_; }

  int begin_, end_;
};

/// A logarithm counts the maxima apart, since adding their ones would round a small rest away.
template <class Stored, bool Logarithm>
__global__ void __launch_bounds__(row_threads, 2)
    long_softmax_kernel(const Stored* x, Stored* y, int length) {
  using Values = typename LongRow<Stored>::Values;
  constexpr int count = sizeof(Values) / sizeof(float);
  const auto power_of = [](float value) {
    return std::is_same_v<Stored, __half> ? fast_exp2(value * log2_e) : expf(value);
  };
  const LongRow<Stored> row(blockIdx.x * length, length);
  float top = -INFINITY, rest = 0, maxima = 0;
  const auto raise_to = [&](float higher) {
    if (higher == top) return;
    rest = (rest + maxima) * power_of(top - higher);
    maxima = 0;
    top = higher;
  };
  grid_dependency_sync();
  row.each(x, [&](int, const Values& values) {
    float highest = top;
#pragma unroll
    for (int i = 0; i < count; ++i) highest = larger(highest, values[i]);
    raise_to(highest);
    if (top == -INFINITY) return;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const float shifted = values[i] - top;
      maxima += Logarithm && shifted == 0 ? 1 : 0;
      rest += Logarithm && shifted == 0 ? 0 : power_of(shifted);
    }
  });
  raise_to(combine_across(top, [](float a, float b) { return larger(a, b); }));
  rest = sum_across(rest);
  const float term = Logarithm ? log1pf(rest + (sum_across(maxima) - 1)) : 1 / rest;
  row.each(x, [&](int first, Values& values) {
#pragma unroll
    for (int i = 0; i < count; ++i)
      values[i] = Logarithm ? values[i] - top - term : power_of(values[i] - top) * term;
    row.store(y, first, values);
  });
}

template <class Stored>
void run(const Stream& stream, bool logarithm, const Tensor& x, const Tensor& y) {
  launch(stream, {dim3(x.count() / x.shape.back()), dim3(row_threads)},
         logarithm ? long_softmax_kernel<Stored, true> : long_softmax_kernel<Stored, false>,
         reinterpret_cast<const Stored*>(x.data), reinterpret_cast<Stored*>(y.data),
         static_cast<int>(x.shape.back()));
}

}  // namespace

bool long_softmax(const Stream& stream, bool logarithm, const Tensor& x, const Tensor& y) {
  constexpr std::int64_t min_length = 16'000, max_count = max_elements - (1 << 16);
  const auto suits = [&](const Tensor& rows) {
    return rows.is_aligned() && rows.is_dense(row_major(rows.rank()));
  };
  if (x.element != y.element || !suits(x) || !suits(y) || x.shape.back() < min_length ||
      x.count() < stream.gpu.multiprocessors * x.shape.back() || x.count() > max_count) {
    return false;
  }
  const auto typed = x.element == BP_F32   ? run<float>
                     : x.element == BP_F16 ? run<__half>
                                           : run<__nv_bfloat16>;
  typed(stream, logarithm, x, y);
  return true;
}

}  // namespace backplane::cuda::kernels
