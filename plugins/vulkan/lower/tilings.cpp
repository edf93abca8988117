#include "lower/tilings.hpp"

#include "kernels/dispatch.hpp"

namespace backplane::vulkan {
namespace {

struct Candidate {
  Tiling tiling;
  double speed;  ///< On a product that fills an H200, beside the best.
  int resident;  ///< How many workgroups its registers leave room for on a core.
};

constexpr Candidate candidates[] = {
    {{2, 2, 4, 4, 4, 1}, 1.0, 2},  {{2, 2, 4, 4, 2, 2}, 0.98, 2}, {{2, 2, 3, 4, 4, 1}, 0.87, 2},
    {{2, 2, 4, 2, 4, 1}, 0.75, 2}, {{2, 2, 2, 2, 4, 2}, 0.66, 3}, {{2, 2, 4, 2, 2, 2}, 0.64, 2},
    {{4, 1, 2, 2, 2, 2}, 0.45, 4}, {{2, 2, 2, 2, 2, 1}, 0.45, 4},
};

}  // namespace

int Tiling::shared_runs(const MatrixShape& matrix, bool a_along_k, bool b_along_k) const {
  const MatrixShape whole = tile(matrix);
  const auto runs = [&](int rows, bool along_k) {
    return along_k ? rows * (whole.k / 8 + 1) : whole.k * (rows / 8 + 1);
  };
  const int for_epilogue = grid_m * grid_n * matrix.m * (block_n * matrix.n / 4 + 1);
  return std::max(stages * (runs(whole.m, a_along_k) + runs(whole.n, b_along_k)), for_epilogue);
}

std::optional<Tiling> choose_tiling(const Capabilities& gpu, const GemmShape& gemm) {
  std::optional<Tiling> best;
  double least_time = 0;
  for (const auto& [tiling, speed, resident] : candidates) {
    const int runs = tiling.shared_runs(gpu.matrices, gemm.a_along_k, gemm.b_along_k);
    if (runs * vector_bytes > gpu.shared_bytes || tiling.threads(gpu) > default_threads) continue;
    const MatrixShape tile = tiling.tile(gpu.matrices);
    const std::int64_t tiles = divide_up(gemm.m, tile.m) * divide_up(gemm.n, tile.n) * gemm.batch;
    // A core that has fewer tiles than it has room for gains only a part of the time.
    const std::int64_t each = divide_up(tiles, gpu.cores), rounds = each + round_up(each, resident);
    const double time =
        static_cast<double>(rounds * tile.m * tile.n * round_up(gemm.k, tile.k)) / speed;
    if (best && time >= least_time) continue;
    best = tiling;
    least_time = time;
  }
  return best;
}

}  // namespace backplane::vulkan
