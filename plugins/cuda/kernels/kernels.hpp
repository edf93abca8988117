// The plugin's own kernels. Each function queues its work on a stream and returns. Tensors may have
// any strides, and floats may differ in width, unless a comment says otherwise.
#pragma once

#include <backplane/kit/plan/activation.hpp>
#include <backplane/kit/plan/number.hpp>

#include "kernels/capabilities.hpp"
#include "kernels/layout.hpp"
#include "kernels/status.hpp"

namespace backplane::cuda {

struct Stream {
  cudaStream_t handle = nullptr;
  Capabilities gpu;
  /// Whether a kernel may be set up while the one before it still runs.
  bool dependent_launch = false;
};

/// The window of a convolution or a pool, for each spatial axis.
struct Window {
  Shape size, strides, pads_before, pads_after, dilations;

  /// A window on images whose places touch but do not overlap.
  static Window tiling(const Shape& size = {1, 1}) { return {size, size, {0, 0}, {0, 0}, {1, 1}}; }
};

using kit::Number;

using kit::Activation;
/// The vendor's kernels take a plain `relu` or `gelu_tanh`. Ours take these as well.
inline bool is_own(const Activation& f) {
  return f.kind == Activation::sigmoid || f.kind == Activation::clamp ||
         (f.is_plain() && (f.kind == Activation::gelu || f.kind == Activation::tanh));
}

namespace kernels {

/// Loads code for the GPU, whose context is current. Leaves out the version of cuBLAS.
Capabilities describe_gpu(int ordinal);

/// A chain of elementwise operators. The last one gives the result.
struct FusedElementwise {
  static constexpr std::size_t max_exprs = 16;
  static constexpr std::size_t max_leaves = 12;

  struct Source {
    enum Kind : std::uint8_t { none, operand, scalar, expr } kind = none;
    std::uint8_t index = 0;
  };
  struct Expr {
    bp_op op;
    bp_element round_to;  ///< 0 to keep the working type's width.
    Source sources[3];
  };

  bp_element working = BP_F32;
  std::vector<Expr> exprs;
  std::vector<Number> scalars;
};

/// The operands have the shape of y, which may have any element type.
void evaluate(const Stream& stream, const FusedElementwise& chain, Span<const Tensor> operands,
              const Tensor& y);
/// Converts as CAST does.
void copy(const Stream& stream, const Tensor& x, const Tensor& y);
void fill(const Stream& stream, Number value, const Tensor& y);

/// These two write a dense, row-major y.
void iota(const Stream& stream, const Tensor& y);
void random(const Stream& stream, const Tensor& key, std::uint32_t sequence, const Tensor& y);

/// y[i] = x[i, with indices[i] on the axis]. The indices have the shape of y.
void gather(const Stream& stream, const Tensor& x, const Tensor& indices, std::size_t axis,
            const Tensor& y);
/// Changes y, which has a working element type, in place.
void scatter(const Stream& stream, const Tensor& indices, const Tensor& updates, std::size_t axis,
             int combine, const Tensor& y);
/// Moves a block, which is not dilated, over padded images, and stacks its pixels as channels, in
/// the order (row, column, channel) and with zeros after them. y has dense channels last, and a
/// multiple of four of them.
void fold_blocks(const Stream& stream, const Tensor& x, const Window& block, const Tensor& y);

/// Into how many parts `reduce` should cut each reduction, so as to keep the GPU busy.
std::int64_t reduction_parts(const Capabilities& gpu, const Layout& x, const Shape& result);
/// Reduces the axes on which y has extent 1, and divides by `divisor`. Each part writes its own y,
/// `part_stride` elements after the last.
void reduce(const Stream& stream, bp_op op, const Tensor& x, double divisor, const Tensor& y,
            std::int64_t parts, std::int64_t part_stride);

inline constexpr std::size_t max_peak_tensors = 128;
inline std::int64_t peak_blocks(std::int64_t count) { return divide_up(count, 4096); }
/// Writes the largest magnitude, or NaN, in each block of each tensor. They are dense and aligned.
void peaks(const Stream& stream, Span<const Tensor> tensors, const Tensor& y);

struct Softmax {
  /// When a row that would be NaN is zeros: never, if it has nothing but -infinity, or always.
  enum class Zeros { never, if_all_hidden, if_nan };

  bool logarithm = false;
  // The rest serves attention.
  Zeros zeros = Zeros::never;
  bool causal = false;
  int first_query = 0;  ///< Where a causal chunk starts among all the queries.
  double scale = 1;
};

/// For MAX_POOL, MAX_POOL_INDEX and AVG_POOL.
void pool(const Stream& stream, bp_op op, const Window& window, bool count_pads, const Tensor& x,
          const Tensor& y);
/// Of a maximum if x is given, and then the workspace has a byte for each element of dy. Else of an
/// average.
void pool_gradient(const Stream& stream, const Window& window, bool count_pads, const Tensor& x,
                   const Tensor& dy, const Tensor& dx, void* workspace);

/// Plain loops, for what the vendor's libraries do not take. The matrices have one batch axis.
void direct_matmul(const Stream& stream, const Tensor& a, const Tensor& b, const Tensor& y);
/// Writes y, x or w, as the operator is CONV or one of its gradients.
void direct_conv(const Stream& stream, bp_op op, const Window& window, std::int64_t groups,
                 const Tensor& x, const Tensor& w, const Tensor& y);

/// As the attention operators have them. The last three are optional, and the masks have the
/// scores' shape. With lengths, a causal query is one of the last keys, and else one of the first.
struct AttentionTensors {
  Tensor q, k, v, mask, visible, lengths;
};

/// The operands of RECURRENT, all dense, with floats of 16 or 32 bits. r and the bias are float32,
/// and the lengths are optional.
struct Recurrent {
  int cell;
  bool reverse;
  Tensor x, r, bias, state, lengths;
};
inline std::int64_t recurrent_workspace_bytes(std::int64_t batch, std::int64_t hidden) {
  return 4 * batch * hidden * static_cast<std::int64_t>(sizeof(float));
}
/// Needs Capabilities::has_cooperative_launch.
void recurrent(const Stream& stream, const Recurrent& layer, const Tensor& y,
               const Tensor& last_state, void* workspace);

/// One parameter's step. The tensors are dense, row-major and aligned. A result may be where its
/// old value is.
struct Update {
  bp_op op;
  double weight_decay, epsilon;
  double decays[2];  ///< Of the states: MOMENTUM, BETA1 and BETA2, or RHO.
  Tensor gradient, rate, step;
  Tensor enabled;  ///< An optional bool. If it is false, the results are the old values.
  Tensor before[3], after[3];  ///< The parameter, then its states.
};
inline constexpr std::size_t max_updates = 24;
/// All have one working element type.
void update(const Stream& stream, Span<const Update> updates);

}  // namespace kernels
}  // namespace backplane::cuda
