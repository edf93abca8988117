#include "lower/tilings.hpp"

#include "kernels/dispatch.hpp"

namespace backplane::vulkan {
namespace {

struct Candidate {
  Tiling tiling;
  double speed;             ///< On a product that fills an H200, beside the best.
  int resident;             ///< How many workgroups its registers leave room for on a core.
  bool needs_halo = false;  ///< The speeds of these are estimates, from the bytes that they load.
};

constexpr Candidate candidates[] = {
    {{2, 2, 4, 4, 4, 1}, 1.0, 2},        {{2, 2, 4, 4, 2, 2}, 0.98, 2},
    {{2, 2, 3, 4, 4, 1}, 0.87, 2},       {{2, 2, 4, 2, 4, 1}, 0.75, 2},
    {{2, 2, 2, 2, 4, 2}, 0.66, 3},       {{2, 2, 4, 2, 2, 2}, 0.64, 2},
    {{4, 1, 2, 2, 2, 2}, 0.45, 4},       {{2, 2, 2, 2, 2, 1}, 0.45, 4},
    {{2, 2, 4, 4, 2, 1}, 0.9, 2, true},  {{4, 1, 4, 4, 2, 1}, 0.8, 2, true},
    {{4, 1, 4, 2, 2, 1}, 0.5, 2, true},  {{4, 1, 4, 1, 2, 1}, 0.3, 3, true},
    {{4, 1, 2, 4, 1, 1}, 0.55, 2, true}, {{4, 1, 4, 2, 1, 1}, 0.44, 2, true},
};
/// An estimate of what each further tap of a halo costs, beside a turn that fetches both operands.
constexpr double tap_cost = 0.6;

}  // namespace

int Tiling::shared_runs(const MatrixShape& matrix, const GemmShape& gemm) const {
  const MatrixShape whole = tile(matrix);
  const auto runs = [&](int rows, bool along_k) {
    return along_k ? rows * (whole.k / 8 + 1) : whole.k * (rows / 8 + 1);
  };
  const auto [taps, dilation] = gemm.halo;
  const int for_a = runs(whole.m + ((taps - 1) * dilation + 7) / 8 * 8, gemm.a_along_k);
  const int for_epilogue = grid_m * grid_n * matrix.m * (block_n * matrix.n / 4 + 1);
  return std::max(stages * (for_a + runs(taps * whole.n, gemm.b_along_k)), for_epilogue);
}

std::optional<TilingChoice> choose_tiling(const Capabilities& gpu, const GemmShape& gemm) {
  std::optional<TilingChoice> best;
  for (const auto& [tiling, speed, resident, needs_halo] : candidates) {
    if (needs_halo && gemm.halo.taps == 1) continue;
    if (tiling.shared_runs(gpu.matrices, gemm) * vector_bytes > gpu.shared_bytes ||
        tiling.threads(gpu) > default_threads) {
      continue;
    }
    // A software device takes a second to compile each few products that are unrolled.
    if (gpu.is_software && tiling.block_m * tiling.block_n * tiling.block_k * gemm.halo.taps > 40)
      continue;
    const MatrixShape tile = tiling.tile(gpu.matrices);
    const std::int64_t tiles = divide_up(gemm.m, tile.m) * divide_up(gemm.n, tile.n) * gemm.batch;
    // A core that has fewer tiles than it has room for gains only a part of the time.
    const std::int64_t each = divide_up(tiles, gpu.cores), rounds = each + round_up(each, resident);
    const double time = static_cast<double>(rounds * tile.m * tile.n * round_up(gemm.k, tile.k)) /
                        speed * (1 + tap_cost * (gemm.halo.taps - 1));
    if (!best || time < best->time) best = {tiling, time};
  }
  return best;
}

}  // namespace backplane::vulkan
