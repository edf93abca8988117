// The gradients of layer norms, RMS norms and GELU, each in one pass over memory.
#include "kernels/activation.cuh"
#include "kernels/launch.cuh"
#include "kernels/raw_pack.cuh"
#include "kernels/training.hpp"

namespace backplane::cuda::kernels {
namespace {

using Values = RawPack::Values;

constexpr int max_packs = 4;  ///< Of a row, for each thread.

/// A warp takes a short row, and a block a long one. Each goes through many rows.
struct RowTeams {
  int rows, length, threads, packs, blocks;

  RowTeams(const Capabilities& gpu, const Layout& x)
      : rows(static_cast<int>(x.shape[0])),
        length(static_cast<int>(x.shape[1])),
        threads(length <= warp_threads * max_packs * norm_pack ? warp_threads : block_threads),
        packs(static_cast<int>(power_of_two(divide_up(length, threads * norm_pack)))),
        blocks(static_cast<int>(
            std::min<std::int64_t>(divide_up(rows, block_threads / threads),
                                   gpu.multiprocessors * (packs == max_packs ? 1 : 2)))) {}
};

struct NormGradientJob {
  RowTeams teams;
  Elements x, dy, scale, residual, dx, dscale, dbias;
  float* partial;  ///< [blocks, 2, length]
  float epsilon;
};

template <int Packs>
__global__ void __launch_bounds__(block_threads, Packs == max_packs ? 1 : 2)
    norm_gradient_kernel(const __grid_constant__ NormGradientJob job) {
  const int length = job.teams.length;
  const auto column = [](int pack) {
    return static_cast<int>(pack * blockDim.x + threadIdx.x) * norm_pack;
  };
  const auto each_pack = [&](auto visitor) {
#pragma unroll
    for (int pack = 0; pack < Packs; ++pack) {
      if (column(pack) < length) visitor(pack);
    }
  };
  const auto mean_of = [&](auto term) {
    float sum = 0;
    each_pack([&](int pack) {
#pragma unroll
      for (int i = 0; i < norm_pack; ++i) sum += term(pack, i);
    });
    return sum_across(sum) * (1.0F / length);
  };
  const bool centres = static_cast<bool>(job.dbias);
  Values sums[2][Packs] = {};
  grid_dependency_sync();
#pragma unroll 1
  for (int row = blockIdx.x * blockDim.y + threadIdx.y; row < job.teams.rows;
       row += gridDim.x * blockDim.y) {
    RawPack raw[3][Packs];
    each_pack([&](int pack) {
      raw[0][pack].load(job.x, row * length + column(pack));
      raw[1][pack].load(job.dy, row * length + column(pack));
      if (job.residual) raw[2][pack].load(job.residual, row * length + column(pack));
    });
    Values normal[Packs], scaled[Packs];
    each_pack([&](int pack) { normal[pack] = raw[0][pack].values(job.x); });
    const float mean = centres ? mean_of([&](int pack, int i) { return normal[pack][i]; }) : 0;
    const float variance = mean_of([&](int pack, int i) {
      normal[pack][i] -= mean;
      return normal[pack][i] * normal[pack][i];
    });
    const float inverse = 1 / sqrtf(variance + job.epsilon);
    each_pack([&](int pack) {
      const Values dy = raw[1][pack].values(job.dy),
                   scale = job.scale.load_pack<float, norm_pack>(column(pack));
#pragma unroll
      for (int i = 0; i < norm_pack; ++i) {
        normal[pack][i] *= inverse;
        sums[0][pack][i] = fmaf(dy[i], normal[pack][i], sums[0][pack][i]);
        sums[1][pack][i] += dy[i];
        scaled[pack][i] = dy[i] * scale[i];
      }
    });
    const float slope = mean_of([&](int pack, int i) { return scaled[pack][i] * normal[pack][i]; });
    const float level = centres ? mean_of([&](int pack, int i) { return scaled[pack][i]; }) : 0;
    each_pack([&](int pack) {
      Values dx = job.residual ? raw[2][pack].values(job.residual) : Values::filled(-0.0F);
#pragma unroll
      for (int i = 0; i < norm_pack; ++i)
        dx[i] = fmaf(scaled[pack][i] - fmaf(normal[pack][i], slope, level), inverse, dx[i]);
      job.dx.store_pack(row * length + column(pack), dx);
    });
  }

  __shared__ Values shares[block_threads];
#pragma unroll
  for (int i = 0; i < 2 * Packs; ++i) {
    __syncthreads();
    shares[threadIdx.y * blockDim.x + threadIdx.x] = sums[i / Packs][i % Packs];
    __syncthreads();
    const int width = blockDim.x * norm_pack, first = i % Packs * width;
    for (int own = threadIdx.y * blockDim.x + threadIdx.x; own < min(width, length - first);
         own += block_threads) {
      float sum = 0;
      for (int team = 0; team < blockDim.y; ++team)
        sum += shares[team * blockDim.x + own / norm_pack][own % norm_pack];
      job.partial[(2 * blockIdx.x + i / Packs) * length + first + own] = sum;
    }
  }
}

/// Threads go along the columns in x, and along the blocks' sums in y.
__global__ void join_blocks_kernel(const __grid_constant__ NormGradientJob job) {
  __shared__ float shares[warp_threads][warp_threads + 1];
  const int length = job.teams.length, first = blockIdx.x * warp_threads;
  grid_dependency_sync();
  float sum = 0;
#pragma unroll 4
  for (int block = threadIdx.y; block < job.teams.blocks; block += warp_threads)
    sum += job.partial[(2 * block + blockIdx.y) * length +
                       min(first + static_cast<int>(threadIdx.x), length - 1)];
  shares[threadIdx.x][threadIdx.y] = sum;
  __syncthreads();
  sum = sum_across_warp(shares[threadIdx.y][threadIdx.x]);
  if (threadIdx.x == 0 && first + threadIdx.y < length)
    (blockIdx.y == 0 ? job.dscale : job.dbias).store(first + threadIdx.y, sum);
}

constexpr float normal_peak = 0.3989422804F;

/// The tail is Abramowitz and Stegun's 26.2.17, which shares its exponential with the density.
__device__ float fast_gelu_slope(float x) {
  const float density = normal_peak * fast_exp2(x * x * (-0.5F * log2_e));
  const float t = fast_reciprocal(fmaf(0.2316419F, fabsf(x), 1));
  const float tail =
      density * t *
      (0.31938153F +
       t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  return fmaf(x, density, x < 0 ? tail : 1 - tail);
}

constexpr int gelu_packs = 2;

__global__ void __launch_bounds__(block_threads)
    gelu_gradient_kernel(Elements x, Elements dy, Elements dx, int packs) {
  const auto pack = [](int i) {
    return static_cast<int>((blockIdx.x * gelu_packs + i) * block_threads + threadIdx.x);
  };
  grid_dependency_sync();
  RawPack raw[gelu_packs][2];
#pragma unroll
  for (int i = 0; i < gelu_packs; ++i) {
    raw[i][0].load(x, min(pack(i), packs - 1) * norm_pack);
    raw[i][1].load(dy, min(pack(i), packs - 1) * norm_pack);
  }
#pragma unroll
  for (int i = 0; i < gelu_packs; ++i) {
    if (pack(i) >= packs) break;
    const Values at = raw[i][0].values(x);
    Values result = raw[i][1].values(dy);
    if (dx.element == BP_F32) {
#pragma unroll
      for (int j = 0; j < norm_pack; ++j)
        result[j] *= fmaf(at[j] * normal_peak, expf(-0.5F * at[j] * at[j]), normcdff(at[j]));
    } else {
#pragma unroll
      for (int j = 0; j < norm_pack; ++j) result[j] *= fast_gelu_slope(at[j]);
    }
    dx.store_pack(pack(i) * norm_pack, result);
  }
}

}  // namespace

std::int64_t norm_gradient_workspace_bytes(const Capabilities& gpu, const Layout& x) {
  return 2 * 4 * x.shape[1] * RowTeams(gpu, x).blocks;
}

void norm_gradient(const Stream& stream, const NormGradient& norm) {
  const RowTeams teams(stream.gpu, norm.x);
  const NormGradientJob job{teams,
                            norm.x,
                            norm.dy,
                            norm.scale,
                            norm.residual,
                            norm.dx,
                            norm.dscale,
                            norm.dbias,
                            static_cast<float*>(norm.workspace),
                            static_cast<float>(norm.epsilon)};
  launch(stream, {dim3(teams.blocks), dim3(teams.threads, block_threads / teams.threads)},
         teams.packs == 1   ? norm_gradient_kernel<1>
         : teams.packs == 2 ? norm_gradient_kernel<2>
                            : norm_gradient_kernel<max_packs>,
         job);
  launch(stream,
         {dim3(divide_up(teams.length, warp_threads), norm.dbias ? 2 : 1),
          dim3(warp_threads, warp_threads)},
         join_blocks_kernel, job);
}

void gelu_gradient(const Stream& stream, const Tensor& x, const Tensor& dy, const Tensor& dx) {
  const std::int64_t packs = x.count() / norm_pack;
  launch(stream, thread_each(divide_up(packs, gelu_packs)), gelu_gradient_kernel, x, dy, dx,
         static_cast<int>(packs));
}

}  // namespace backplane::cuda::kernels
