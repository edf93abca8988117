// Matrix products and convolutions all become a Gemm, for which the kernel is chosen here.
#pragma once

#include <array>

#include "lower/epilogue.hpp"
#include "lower/tilings.hpp"

namespace backplane::vulkan {

/// A tensor's windows along three spatial axes, of which the first ones may be trivial.
using Window = std::array<WindowAxis, 3>;

/// One side of a product: for each of the batch, a matrix with k columns.
struct Factor {
  View view;
  uint kind = operand_matrix;
  bool along_k = true;  ///< See GemmOperand.
  std::int64_t line_stride = 0, run_stride = 1;
  std::int64_t granule = 1;  ///< Of its runs.
  Shape batch_strides = {};

  /// From [batch..., rows, k].
  static Factor of(const View& matrices);
};

/// y = epilogue(a b'), for each of the batch.
struct Gemm {
  Factor a, b;
  std::int64_t k = 0;
  View y;  ///< [batch..., m, n], contiguous along n.
  View bias = {}, residual = {};
  kit::Activation activation = {};
  std::int64_t residual_stride = 0;  ///< Between its rows, if that is not as in y.
  float gain = 1;  ///< Of the sums and the bias. A float product's `scale` stands in for it.
  bool has_groups = false;  ///< Whether each of the batch has n channels of its own.

  // For im2col.
  Window window = {};
  std::int64_t channels = 1;
  bool is_transposed_conv = false;
  /// With a halo, k and the window stand for one of its taps, and each row of b has them in turn.
  Halo halo = {};
  std::int64_t row_length = 1;  ///< How many of the window's last positions are then results.

  // For quantized factors.
  View a_zero = {}, b_zero = {}, scale = {};
  int bits = 4;
  std::int64_t block = 1;
  uint zeros = zero_middle;
  bool may_narrow_blocks = false;

  void take_over(const Fusion& fusion);
};

void emit_gemm(Lowering& lowering, const char* label, const Gemm& gemm);

/// Products with up to this many rows are bound by reading the weights.
inline constexpr std::int64_t max_gemv_rows = 8;

/// Gives a QUANTIZED_MATMUL's or QUANTIZED_CONV's other inputs to the Gemm.
void add_quantization(Lowering& lowering, NodeView node, Gemm& gemm);

}  // namespace backplane::vulkan
