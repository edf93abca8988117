// Attention that never stores its scores. q, k, v and y have one float type, aligned rows, and one
// head size, a multiple of eight. The rest is as for `softmax`, over all the queries.
#pragma once

#include "kernels/kernels.hpp"

namespace backplane::cuda::kernels {

bool has_fused_attention(const Capabilities& gpu, bp_element element, std::int64_t head_size);
/// Float32 is multiplied as TF32 if that is allowed, and else as the sum of two TF32 numbers.
void fused_attention(const Stream& stream, const Softmax& options, const AttentionTensors& x,
                     bool allows_tf32, const Tensor& y);

/// Whether the next kernel takes these tensors, and is the faster one on them.
bool favours_wgmma_attention(const Capabilities& gpu, const AttentionTensors& x);
void wgmma_attention(const Stream& stream, const Softmax& options, const AttentionTensors& x,
                     const Tensor& y);

}  // namespace backplane::cuda::kernels
