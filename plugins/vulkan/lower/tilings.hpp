// How gemm_matrices.comp cuts a product into tiles. All is counted in the device's own matrices.
#pragma once

#include <optional>

#include "kernels/capabilities.hpp"

namespace backplane::vulkan {

struct Tiling {
  int grid_m, grid_n;             ///< Subgroups.
  int block_m, block_n, block_k;  ///< Matrices for each of them.
  int stages;

  MatrixShape tile(const MatrixShape& matrix) const {
    return {grid_m * block_m * matrix.m, grid_n * block_n * matrix.n, block_k * matrix.k};
  }
  int threads(const Capabilities& gpu) const { return grid_m * grid_n * gpu.subgroup; }
  /// Of sixteen bytes.
  int shared_runs(const MatrixShape& matrix, bool a_along_k, bool b_along_k) const;
};

struct GemmShape {
  std::int64_t m, n, k, batch;
  bool a_along_k, b_along_k;
};

/// Nothing if none fits the device.
std::optional<Tiling> choose_tiling(const Capabilities& gpu, const GemmShape& gemm);

}  // namespace backplane::vulkan
