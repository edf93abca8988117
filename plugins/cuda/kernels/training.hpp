// The kernels that only training uses. Floats have 16 or 32 bits, and sums are taken in an order
// that depends only on the shapes.
#pragma once

#include "kernels/kernels.hpp"

namespace backplane::cuda::kernels {

/// The matrices of the norms are dense and aligned, and their rows are a multiple of this.
inline constexpr int norm_pack = 8;

/// Over the columns of x. A vector has an element for each, and is dense.
struct BatchNorm {
  double epsilon;
  Tensor x, scale, mean, variance;
  void* workspace;
};
std::int64_t batch_norm_workspace_bytes(const Capabilities& gpu, const Layout& x);
/// Writes the mean and the variance too. The optional residual is added before any ReLU.
void batch_norm(const Stream& stream, const BatchNorm& norm, const Tensor& bias,
                const Tensor& residual, bool has_relu, const Tensor& y);
void batch_norm_gradient(const Stream& stream, const BatchNorm& norm, const Tensor& dy,
                         const Tensor& dx, const Tensor& dscale, const Tensor& dbias);

inline constexpr std::int64_t max_norm_gradient_row = 8192;
std::int64_t norm_gradient_workspace_bytes(const Capabilities& gpu, const Layout& x);
/// Of a layer norm over the rows of x, or without `dbias` of an RMS norm. The optional residual is
/// added to dx.
struct NormGradient {
  double epsilon;
  Tensor x, dy, scale, residual, dx, dscale, dbias;
  void* workspace;
};
void norm_gradient(const Stream& stream, const NormGradient& norm);

/// The tensors are dense and aligned, lie alike, and have a multiple of `norm_pack` elements.
void gelu_gradient(const Stream& stream, const Tensor& x, const Tensor& dy, const Tensor& dx);

inline constexpr std::int64_t max_gradient_head_size = 128;
/// All but the optional mask have one type of 16 bits, aligned rows, and one head size, a multiple
/// of eight. It needs Capabilities::has_async_mma.
struct AttentionGradient {
  double scale;
  bool causal;
  Tensor q, k, v, y, dy, mask, dq, dk, dv;
  void* workspace;
};
inline std::int64_t attention_gradient_workspace_bytes(const Shape& q) {
  return vector_bytes * q[0] * q[1] * q[2];
}
void attention_gradient(const Stream& stream, const AttentionGradient& x);

}  // namespace backplane::cuda::kernels
