// The state of one lowering, and the functions that lower each family of operators.
#pragma once

#include "lower/builder.hpp"

namespace backplane::vulkan {

/// At the precision f16, a float32 tensor is stored in float16 if a product makes or reads it, or
/// if it follows from such tensors by arithmetic that keeps their range. Every other precision is
/// computed and stored as float32.
class Lowering final : public Builder {
 public:
  Lowering(GraphView source, Span<kit::Constant* const> constants, Target& target);

  bool narrows() const { return graph().precision() == BP_PRECISION_F16; }
  bool is_narrowed(const View& view) const { return narrows() && view.element == BP_F16; }
  /// Whether sums and products with the tensor are no more likely to overflow than the model's own.
  bool fits_f16(std::uint32_t tensor) const;
  bool fits_f16(const View& values) const;
  /// The element type to keep a tensor in.
  bp_element stored(std::uint32_t tensor, bool fits_f16) const;
  /// The element type in which a product with sums of that length takes its factors.
  bp_element factor_element(NodeView node, std::int64_t k, Views factors) const;

  /// Extends the epilogue by a CAST between floats that follows, for which a kernel need only store
  /// another type.
  kit::Epilogue with_cast(kit::Epilogue epilogue) const;

  /// How a tensor should lie if its maker would rather have that order.
  Order order_for(std::uint32_t tensor, const Order& preferred) const;
  /// Memory for a tensor whose kernel can write any strides: its part of a concatenation, if any.
  View place(std::uint32_t tensor, bp_element element, const Order& order);
  /// Allocates and defines a node's first output.
  View result(NodeView node, const Order& preferred, bool fits_f16 = false);

 private:
  /// What reads a tensor, as bits, looking through the nodes that merely move values.
  enum Reader : std::uint8_t { host = 1, product = 2, convolution = 4 };

  void lower(NodeView node) override;
  void lower_chain(const kit::Chain& chain) override;

  std::vector<std::uint8_t> destinations_;
};

inline std::size_t axis_of(NodeView node) {
  return static_cast<std::size_t>(node.integer(BP_ATTR_AXIS));
}

/// GATHER_ELEMENTS. The indices have y's shape.
void emit_gather(Lowering& lowering, const View& x, const View& indices, std::size_t axis,
                 const View& y);

// Each of these lowers one node, and any later ones that it can fuse.

void lower_iota(Lowering& lowering, NodeView node);
void lower_random(Lowering& lowering, NodeView node);
void lower_reshape(Lowering& lowering, NodeView node);
void lower_bitcast(Lowering& lowering, NodeView node);
void lower_concat(Lowering& lowering, NodeView node);
void lower_pad(Lowering& lowering, NodeView node);
void lower_gather(Lowering& lowering, NodeView node);
/// Whether the GATHER starts to resize or pad pictures, which is then lowered.
bool lower_resampling(Lowering& lowering, NodeView node);
void lower_gather_elements(Lowering& lowering, NodeView node);
void lower_scatter(Lowering& lowering, NodeView node);

void lower_reduce(Lowering& lowering, NodeView node);
void lower_cumulative_sum(Lowering& lowering, NodeView node);
void lower_top_k(Lowering& lowering, NodeView node);
void lower_normalization(Lowering& lowering, NodeView node);  ///< Softmax and the norms.
/// Whether the node starts a group or instance norm, which is then lowered.
bool lower_group_norm(Lowering& lowering, NodeView node);

void lower_matmul(Lowering& lowering, NodeView node);  ///< Also QUANTIZED_MATMUL.
void lower_block_matmul(Lowering& lowering, NodeView node);
void lower_conv(Lowering& lowering, NodeView node);  ///< Also QUANTIZED_CONV.
void lower_conv_input_gradient(Lowering& lowering, NodeView node);
void lower_conv_weight_gradient(Lowering& lowering, NodeView node);
void lower_pool(Lowering& lowering, NodeView node);
void lower_pool_gradient(Lowering& lowering, NodeView node);

void lower_attention(Lowering& lowering, NodeView node);
void lower_head_move(Lowering& lowering, NodeView node);  ///< ROTARY and CACHE_UPDATE.

/// Attention with longer heads is left to its expansion.
inline constexpr std::int64_t max_head_length = 512;
/// Only heads of up to this length are multiplied on cooperative matrices.
inline constexpr std::int64_t max_flash_depth = 256;

}  // namespace backplane::vulkan
