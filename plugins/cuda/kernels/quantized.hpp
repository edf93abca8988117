// Kernels on quantized tensors. Floats have 16 or 32 bits.
#pragma once

#include <array>

#include "kernels/kernels.hpp"

namespace backplane::cuda::kernels {

/// A tensor, or else a number that was known when the plan was made.
struct Coefficient {
  Tensor tensor;
  Number number;
};

/// QUANTIZE, or else DEQUANTIZE. The tensors have the shape of y.
void convert_quantized(const Stream& stream, bool quantizes, const Tensor& x,
                       const Coefficient& scale, const Coefficient& zero, const Tensor& y);

/// What becomes of a product of 8-bit tensors. Without a scale, y holds the sums plus the integer
/// bias. With one, y = activation(that times the scale + bias + residual), quantized if y has 8
/// bits.
struct QuantizedEpilogue {
  /// The first four are in the order of the operators' inputs. The residual is optional and lies
  /// like y. The others are scalars, and from `b_zero` to `bias` may have an element per channel.
  enum Role {
    a_zero,
    b_zero,
    scale,
    integer_bias,
    bias,
    residual,
    residual_scale,
    residual_zero,
    y_scale,
    y_zero,
    role_count
  };

  std::array<Coefficient, role_count> operands;
  bool is_scaled = false;
  bool b_is_signed = false;
  Activation activation;  ///< A sigmoid, a clamp, or else a plain ReLU or GELU.
};

/// Takes q - a_zero for the sums, with no channels. q has 8 bits, is aligned, and lies as y does.
void dequantize(const Stream& stream, const QuantizedEpilogue& epilogue, const Tensor& q,
                const Tensor& y);

/// The row length of `pack_rows` and `im2col`.
inline std::int64_t padded_k(std::int64_t k) { return round_up(k, vector_bytes); }
/// What `pack_rows` writes: the rows as int8, and then the sum of each as int32.
inline std::int64_t packed_bytes(std::int64_t rows, std::int64_t k) {
  return rows * (padded_k(k) + 4);
}
/// The first `row_axes` axes count the rows, and the others each row's elements.
void pack_rows(const Stream& stream, const Tensor& b, std::size_t row_axes, const Tensor& packed);

/// Writes out each window of x in the order (tap, channel), into a dense y of [groups, pixels, k].
/// `output` has the result's spatial extents. The zero point stands for all padding. No stride
/// of x is negative.
void im2col(const Stream& stream, const Window& window, const Shape& output, const Tensor& x,
            const Coefficient& zero, const Tensor& y);

struct QuantizedGemm {
  Window window = Window::tiling();
  /// Whether a batch is a convolution's groups, whose channels follow each other.
  bool is_grouped = false;
};
/// A batch of implicit GEMMs, on the tensor cores of compute capability 7.5 and later. x is [batch,
/// images, height, width, channels] with aligned rows of whole vectors, and y likewise, but with
/// evenly spaced pixels of any length. `packed` has the rows of one matrix after another.
void quantized_gemm(const Stream& stream, const QuantizedGemm& gemm,
                    const QuantizedEpilogue& epilogue, const Tensor& x, const Tensor& packed,
                    const Tensor& y);

inline constexpr int quantized_pack = 8;
/// x and y are dense and aligned images, with channels last in multiples of `quantized_pack`. w has
/// its filters last.
void quantized_depthwise(const Stream& stream, const Window& window,
                         const QuantizedEpilogue& epilogue, const Tensor& x, const Tensor& w,
                         const Tensor& y);

/// The weights of a BLOCK_MATMUL, or some of their rows. The tensors are dense and aligned.
struct BlockWeights {
  int bits, block;
  bool has_table;
  Tensor values, scales, zeros;
};
/// Every block is a whole number of such runs of weights.
inline constexpr int block_run = 16;

/// y = activation(a w' + bias + residual) for a few rows, straight from the packed weights. a has
/// aligned rows of whole runs. y is dense, and so are the optional bias and residual.
void block_gemv(const Stream& stream, const BlockWeights& weights, const Activation& activation,
                const Tensor& a, const Tensor& bias, const Tensor& residual, const Tensor& y);
/// Writes the weights to a dense and aligned y, whose rows are whole runs.
void dequantize_blocks(const Stream& stream, const BlockWeights& weights, const Tensor& y);

}  // namespace backplane::cuda::kernels
