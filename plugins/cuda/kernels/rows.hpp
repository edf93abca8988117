// Kernels that work along the last axis. Where rows are too few to fill the GPU they are cut into
// parts, which need a workspace.
#pragma once

#include "kernels/kernels.hpp"

namespace backplane::cuda::kernels {

std::int64_t cumulative_sum_workspace_bytes(const Capabilities& gpu, const Layout& x);
void cumulative_sum(const Stream& stream, const Tensor& x, const Tensor& y, void* workspace);

std::int64_t top_k_workspace_bytes(const Layout& x, std::int64_t count);
/// Writes the positions alone.
void top_k(const Stream& stream, const Tensor& x, bool largest, const Tensor& positions,
           void* workspace);

/// Of select(visible, x scale, 0) + mask. Those two are optional, and have the shape of x.
void masked_softmax(const Stream& stream, const Softmax& options, const Tensor& x,
                    const Tensor& mask, const Tensor& visible, const Tensor& y);

/// Runs only on many long rows of floats of 16 or 32 bits, and says whether it has.
bool long_softmax(const Stream& stream, bool logarithm, const Tensor& x, const Tensor& y);

struct Normalization {
  enum Kind { softmax, log_softmax, layer_norm, rms_norm } kind;
  double epsilon = 0;
};
std::int64_t normalize_workspace_bytes(const Capabilities& gpu, const Layout& x);
/// A norm's scale and bias are optional, dense and aligned, and have the working element type.
void normalize(const Stream& stream, const Normalization& how, const Tensor& x, const Tensor& scale,
               const Tensor& bias, const Tensor& y, void* workspace);

std::int64_t group_statistics_workspace_bytes(const Capabilities& gpu, const Layout& x);
/// For x [N, C, P] in 16 or 32 bits, writes the mean of each channel's group to `centres`, and to
/// `factors` the optional `scale` over the group's deviation. These two are dense float32 [N, C].
void group_statistics(const Stream& stream, std::int64_t groups, double epsilon, const Tensor& x,
                      const Tensor& scale, const Tensor& centres, const Tensor& factors,
                      void* workspace);

}  // namespace backplane::cuda::kernels
