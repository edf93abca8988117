// A batch norm and its gradient take three launches each. Blocks sum parts of the columns, a warp
// joins the parts of each column, and the same blocks then go back over their parts, last row
// first, since that is what the cache still holds.
#include "kernels/launch.cuh"
#include "kernels/raw_pack.cuh"
#include "kernels/training.hpp"

namespace backplane::cuda::kernels {
namespace {

using Values = RawPack::Values;

constexpr int max_lanes = 8;

/// A block's threads go along the packs of a row in x, and along the rows in y.
struct ColumnParts {
  int rows, columns, chunks, lanes, lines, part_rows, count;

  ColumnParts(const Capabilities& gpu, const Layout& x)
      : rows(static_cast<int>(x.shape[0])), columns(static_cast<int>(x.shape[1])) {
    const auto share = [](std::int64_t all, std::int64_t by) {
      return static_cast<int>(divide_up(all, by));
    };
    chunks = share(columns / norm_pack, max_lanes);
    lanes = share(columns / norm_pack, chunks);
    lines = block_threads / lanes;
    part_rows =
        lines *
        std::max(share(share(rows, lines), std::max(2 * gpu.multiprocessors / chunks, 1)), 4);
    count = share(rows, part_rows);
  }

  Grid grid() const { return {dim3(chunks, count), dim3(lanes, lines)}; }
  __device__ int column() const { return (blockIdx.x * lanes + threadIdx.x) * norm_pack; }
  __device__ int first() const { return blockIdx.y * part_rows; }
  __device__ int length(int part) const { return min(part_rows, rows - part * part_rows); }
};

/// y = (x - centre) gain + shift, and dx = (dy - shift - (x - centre) slope) gain.
enum Coefficient { centre, gain, shift, slope, coefficient_count };

struct BatchNormJob {
  ColumnParts parts;
  Elements x, other, result;  ///< The other is the residual or dy.
  Elements scale, bias, mean, variance, dscale, dbias;
  float* coefficients;
  float2* partial;  ///< A column's parts lie together.
  float epsilon;
  bool has_relu;

  __device__ float* row_of(Coefficient which) const { return coefficients + which * parts.columns; }
};

/// Calls the visitor with the offset and the values of each of the thread's packs.
template <int Together, bool Backwards, class Visitor>
__device__ void each_pack(const BatchNormJob& job, bool reads_other, Visitor visitor) {
  const ColumnParts& parts = job.parts;
  const int length = parts.length(blockIdx.y);
  const auto offset = [&](int i) {
    return (parts.first() + (Backwards ? length - 1 - i : i)) * parts.columns + parts.column();
  };
#pragma unroll 1
  for (int first = threadIdx.y; first < length; first += Together * parts.lines) {
    RawPack x[Together], other[Together];
#pragma unroll
    for (int i = 0; i < Together; ++i) {
      const int at = offset(min(first + i * parts.lines, length - 1));
      x[i].load(job.x, at);
      if (reads_other) other[i].load(job.other, at);
    }
#pragma unroll
    for (int i = 0; i < Together; ++i) {
      if (first + i * parts.lines >= length) break;
      visitor(offset(first + i * parts.lines), x[i].values(job.x),
              reads_other ? other[i].values(job.other) : Values::filled(-0.0F));
    }
  }
}

/// With d as x less an origin, it sums d and d^2, or for a gradient dy and dy d. The origin is the
/// mean if that is known, and else the part's first row, so that the squares do not cancel.
template <bool Gradient>
__global__ void __launch_bounds__(block_threads, 2)
    sum_parts_kernel(const __grid_constant__ BatchNormJob job) {
  __shared__ float2 sums[block_threads * norm_pack];
  const ColumnParts& parts = job.parts;
  const int origins = Gradient ? 0 : parts.first() * parts.columns;
  const Elements& source = Gradient ? job.mean : job.x;
  grid_dependency_sync();
  Values plain{}, weighted{};
  if (parts.column() < parts.columns) {
    const Values origin = source.load_pack<float, norm_pack>(origins + parts.column());
    each_pack<Gradient ? 4 : 8, false>(job, Gradient, [&](int, const Values& x, const Values& dy) {
#pragma unroll
      for (int i = 0; i < norm_pack; ++i) {
        const float distance = x[i] - origin[i], term = Gradient ? dy[i] : distance;
        plain[i] += term;
        weighted[i] = fmaf(term, distance, weighted[i]);
      }
    });
  }
  const int thread = threadIdx.y * parts.lanes + threadIdx.x, width = parts.lanes * norm_pack;
#pragma unroll
  for (int i = 0; i < norm_pack; ++i) sums[thread * norm_pack + i] = {plain[i], weighted[i]};
  __syncthreads();
  const int column = blockIdx.x * width + thread;
  if (thread >= width || column >= parts.columns) return;
  float2 total{};
#pragma unroll 8
  for (int line = 0; line < parts.lines; ++line) {
    const float2 own = sums[line * width + thread];
    total = {total.x + own.x, total.y + own.y};
  }
  if (!Gradient) {
    // The part's mean, and the sum of the squares around it.
    const float offset = total.x / parts.length(blockIdx.y);
    total = {source.load<float>(origins + column) + offset,
             larger(total.y - total.x * offset, 0.0F)};
  }
  job.partial[column * parts.count + blockIdx.y] = total;
}

template <bool Gradient>
__global__ void join_parts_kernel(const __grid_constant__ BatchNormJob job) {
  const ColumnParts& parts = job.parts;
  const int column = blockIdx.x * blockDim.y + threadIdx.y;
  const float2* const own = job.partial + column * parts.count;
  const auto total = [&](auto term) {
    float sum = 0;
#pragma unroll 4
    for (int part = threadIdx.x; part < parts.count; part += warp_threads)
      sum += term(own[part], static_cast<float>(parts.length(part)));
    return sum_across_warp(sum);
  };
  grid_dependency_sync();
  const float scale = job.scale.load<float>(column);
  float mean, variance, level;
  if (Gradient) {
    mean = job.mean.load<float>(column);
    variance = job.variance.load<float>(column);
    level = total([](float2 sums, float) { return sums.x; });
  } else {
    const float first = own[0].x;
    level = job.bias.load<float>(column);
    mean = first +
           total([&](float2 part, float length) { return (part.x - first) * length; }) / parts.rows;
    variance = total([&](float2 part, float length) {
                 return fmaf((part.x - mean) * length, part.x - mean, part.y);
               }) /
               parts.rows;
  }
  const float inverse = 1 / sqrtf(variance + job.epsilon);
  const float dscale = Gradient ? inverse * total([](float2 sums, float) { return sums.y; }) : 0;
  if (threadIdx.x != 0) return;
  (Gradient ? job.dscale : job.mean).store(column, Gradient ? dscale : mean);
  (Gradient ? job.dbias : job.variance).store(column, Gradient ? level : variance);
  job.row_of(centre)[column] = mean;
  job.row_of(gain)[column] = scale * inverse;
  job.row_of(shift)[column] = Gradient ? level / parts.rows : level;
  job.row_of(slope)[column] = dscale * inverse / parts.rows;
}

template <bool Gradient>
__global__ void __launch_bounds__(block_threads, 2)
    apply_norm_kernel(const __grid_constant__ BatchNormJob job) {
  grid_dependency_sync();
  if (job.parts.column() >= job.parts.columns) return;
  Values terms[coefficient_count];
#pragma unroll
  for (int i = 0; i < coefficient_count; ++i)
    terms[i] = read_whole<Values>(job.row_of(static_cast<Coefficient>(i)) + job.parts.column());
  each_pack<4, true>(job, Gradient || job.other, [&](int at, Values x, const Values& other) {
#pragma unroll
    for (int i = 0; i < norm_pack; ++i) {
      const float centred = x[i] - terms[centre][i];
      x[i] = Gradient
                 ? (other[i] - fmaf(centred, terms[slope][i], terms[shift][i])) * terms[gain][i]
                 : fmaf(centred, terms[gain][i], terms[shift][i]) + other[i];
      if (!Gradient && job.has_relu && x[i] < 0) x[i] = 0;
    }
    job.result.store_pack(at, x);
  });
}

BatchNormJob job_of(const Stream& stream, const BatchNorm& norm, const Tensor& other,
                    const Tensor& result) {
  auto* const room = static_cast<float*>(norm.workspace);
  return {{stream.gpu, norm.x},
          norm.x,
          other,
          result,
          norm.scale,
          Tensor{},
          norm.mean,
          norm.variance,
          Tensor{},
          Tensor{},
          room,
          reinterpret_cast<float2*>(room + coefficient_count * norm.x.shape[1]),
          static_cast<float>(norm.epsilon),
          false};
}

template <bool Gradient>
void run(const Stream& stream, const BatchNormJob& job) {
  launch(stream, job.parts.grid(), sum_parts_kernel<Gradient>, job);
  launch(stream, {dim3(job.parts.columns / 4), dim3(warp_threads, 4)}, join_parts_kernel<Gradient>,
         job);
  launch(stream, job.parts.grid(), apply_norm_kernel<Gradient>, job);
}

}  // namespace

std::int64_t batch_norm_workspace_bytes(const Capabilities& gpu, const Layout& x) {
  return 4 * x.shape[1] * (coefficient_count + 2 * ColumnParts(gpu, x).count);
}

void batch_norm(const Stream& stream, const BatchNorm& norm, const Tensor& bias,
                const Tensor& residual, bool has_relu, const Tensor& y) {
  BatchNormJob job = job_of(stream, norm, residual, y);
  job.bias = bias;
  job.has_relu = has_relu;
  run<false>(stream, job);
}

void batch_norm_gradient(const Stream& stream, const BatchNorm& norm, const Tensor& dy,
                         const Tensor& dx, const Tensor& dscale, const Tensor& dbias) {
  BatchNormJob job = job_of(stream, norm, dy, dx);
  job.dscale = dscale;
  job.dbias = dbias;
  run<true>(stream, job);
}

}  // namespace backplane::cuda::kernels
