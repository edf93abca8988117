// The state of one lowering, and the functions that lower each family of operators.
#pragma once

#include "lower/builder.hpp"

namespace backplane::cuda {

/// See kernels::ChannelAffine. x is [N, C, ...].
struct Affine {
  View x, centre = {}, scale = {}, shift = {};
  Activation activation = {};
};

/// At a 16-bit precision, a float32 tensor is stored in 16 bits if a product makes or reads it, or
/// if arithmetic that keeps their range makes it from such tensors. Masks, squares, sums and
/// exponentials, which can leave the range of float16, stay in float32.
class Lowering final : public Builder {
 public:
  Lowering(GraphView source, Span<kit::Constant* const> constants, const Target& device);

  /// What comes after a tensor, looking through the nodes that merely move values.
  struct Reach {
    bool output = false, gemm = false, convolution = false;
  };
  const Reach& reaches(std::uint32_t tensor) const { return reaches_[tensor]; }

  /// Memory for a tensor whose kernel can write any strides, within a concatenation if one reads
  /// it.
  View place(std::uint32_t tensor, bp_element element, const Order& order) {
    return allocate_strided(tensor, element, order, order == channels_last(order.size()));
  }
  /// Row-major for an output, channels last for a convolution, and else as `source` lies.
  Order order_for(std::uint32_t tensor, const Layout& source) const;
  /// Allocates and defines a node's first output.
  View result(NodeView node, const Order& order, bool fits_f16 = false);

  /// What float32 may be narrowed to; float32 if it may not.
  bp_element narrow() const { return narrow_; }
  bool is_narrowed(const View& view) const { return narrow_ != BP_F32 && view.element == narrow_; }
  /// Whether sums and products with the view are no more likely to overflow than the model's own.
  bool fits_f16(const View& view) const;
  /// The element type to keep a tensor in.
  bp_element stored(std::uint32_t tensor, bool fits_f16) const;
  /// The element type in which a product takes its factors.
  bp_element factor_element(NodeView node, Views factors) const;

  /// Tensors that are left to the convolution that reads them, whose kernel may compute them.
  std::unordered_map<std::uint32_t, Affine> prologues;

 private:
  void lower(NodeView node) override;
  void lower_chain(const kit::Chain& chain) override;

  bp_element narrow_;
  std::vector<Reach> reaches_;
};

/// What a precision lets float32 be narrowed to; float32 if it does not.
bp_element narrow_element(bp_precision precision, const Capabilities& gpu);

/// Whether sums and products with the number are likely to stay within the range of float16.
inline bool fits_f16(Number number) {
  const double size = std::abs(number.real);
  return size == 0 || (size >= 1e-3 && size <= 8);
}

inline bool is_made_by(const Lowering& lowering, std::uint32_t tensor, bp_op op) {
  return lowering.graph().tensor(tensor).producer != BP_NONE &&
         lowering.producer(tensor).op() == op;
}

inline bool convolves(bp_op op) {
  return bp_op_class_of(op) == BP_CLASS_CONVOLUTION || op == BP_OP_QUANTIZED_CONV;
}

/// The operands have y's shape.
void emit_elementwise(Lowering& lowering, const kernels::FusedElementwise& code, Views operands,
                      const View& y);
/// Whether the chain was a norm's coefficients, a gate or an activation on images, and is lowered.
bool lower_affine(Lowering& lowering, const kit::Chain& chain, bp_element element,
                  const Order& order);
/// Computes and defines the tensor.
void emit_affine(Lowering& lowering, const Affine& affine, std::uint32_t tensor,
                 bp_element element);
/// The norm of groups of channels that starts with this RESHAPE or LAYER_NORM, if any.
bool lower_group_norm(Lowering& lowering, NodeView node);
bool feeds_group_norm(const Lowering& lowering, NodeView reshape);
/// Whether this GATHER or PAD, with any later ones, could be lowered as one resampling of images.
bool lower_resampling(Lowering& lowering, NodeView node);
/// With a copy only if need be.
View in_aligned_rows(Lowering& lowering, const View& view, bp_element element);
/// Reduces the axes on which y has extent 1.
void emit_reduction(Lowering& lowering, bp_op op, const View& x, const View& y,
                    bool of_squares = false);
/// Whether the chain was a square that only a sum or mean reads, and both are lowered.
bool lower_sum_of_squares(Lowering& lowering, const kit::Chain& chain);

// Each of these lowers one node, and any later ones that it can fuse.

void lower_iota(Lowering& lowering, NodeView node);
void lower_random(Lowering& lowering, NodeView node);
void lower_reshape(Lowering& lowering, NodeView node);
void lower_bitcast(Lowering& lowering, NodeView node);
void lower_concat(Lowering& lowering, NodeView node);
void lower_pad(Lowering& lowering, NodeView node);
void lower_gather(Lowering& lowering, NodeView node);
void lower_gather_elements(Lowering& lowering, NodeView node);
void lower_scatter(Lowering& lowering, NodeView node);

void lower_reduce(Lowering& lowering, NodeView node);
void lower_cumulative_sum(Lowering& lowering, NodeView node);
void lower_top_k(Lowering& lowering, NodeView node);
void lower_softmax(Lowering& lowering, NodeView node);
void lower_norm(Lowering& lowering, NodeView node);

void lower_matmul(Lowering& lowering, NodeView node);
void lower_attention(Lowering& lowering, NodeView node);
void lower_head_moves(Lowering& lowering, NodeView node);  ///< ROTARY and CACHE_UPDATE.
void lower_recurrent(Lowering& lowering, NodeView node);
void lower_conv(Lowering& lowering, NodeView node);
void lower_conv_input_gradient(Lowering& lowering, NodeView node);
void lower_conv_weight_gradient(Lowering& lowering, NodeView node);
void lower_pool(Lowering& lowering, NodeView node);
void lower_pool_gradient(Lowering& lowering, NodeView node);
void lower_training(Lowering& lowering, NodeView node);  ///< All of BP_CLASS_TRAINING.

void lower_conversion(Lowering& lowering, NodeView node);  ///< QUANTIZE and DEQUANTIZE.
void lower_quantized_matmul(Lowering& lowering, NodeView node);
void lower_quantized_conv(Lowering& lowering, NodeView node);
void lower_block_matmul(Lowering& lowering, NodeView node);

// Each of these is empty, unless the composite is better left to its expansion.

std::string why_not_cached_attention(NodeView node);
std::string why_not_recurrent(const Capabilities& gpu, NodeView node);
std::string why_not_training(const Capabilities& gpu, GraphView graph, NodeView node);
std::string why_not_quantized_gemm(const Capabilities& gpu, NodeView node);

/// Whether the node is a DEQUANTIZE that only an ADD reads. It waits for that node's turn, since a
/// quantized product may take over both.
bool is_quantized_residual(const Lowering& lowering, NodeView node);

/// The nodes that a REDUCE_MAX takes over if it finds the largest magnitude in several tensors.
struct Peak {
  std::vector<std::uint32_t> tensors, nodes;
};
std::optional<Peak> find_peak(const Lowering& lowering, NodeView node);
void lower_peak(Lowering& lowering, NodeView node, const Peak& peak);

inline bool is_update(bp_op op) { return bp_op_class_of(op) == BP_CLASS_OPTIMIZER; }
/// Whether the node is one of the SELECTs by which a scalar chooses between all the new and all the
/// old values of an optimizer step. They are lowered with it, once that scalar is known.
bool is_update_guard(const Lowering& lowering, NodeView node);
/// Optimizer steps that do not depend on each other.
void lower_updates(Lowering& lowering, Span<const NodeView> nodes);

}  // namespace backplane::cuda
