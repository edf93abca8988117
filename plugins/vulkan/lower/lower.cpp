#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

using Rule = void (*)(Lowering&, NodeView);

/// Null for what the planner deals with, and for what has no kernel. Optimizer steps need none,
/// since their expansions fuse into a few chains.
Rule rule_for(bp_op op) {
  switch (op) {
    case BP_OP_IOTA: return lower_iota;
    case BP_OP_RANDOM: return lower_random;
    case BP_OP_RESHAPE: return lower_reshape;
    case BP_OP_CONCAT: return lower_concat;
    case BP_OP_PAD: return lower_pad;
    case BP_OP_GATHER: return lower_gather;
    case BP_OP_GATHER_ELEMENTS: return lower_gather_elements;
    case BP_OP_SCATTER_ELEMENTS: return lower_scatter;
    case BP_OP_BITCAST: return lower_bitcast;
    case BP_OP_CUMSUM: return lower_cumulative_sum;
    case BP_OP_TOP_K: return lower_top_k;
    case BP_OP_REDUCE_SUM:
    case BP_OP_REDUCE_MEAN:
    case BP_OP_REDUCE_PROD:
    case BP_OP_REDUCE_MAX:
    case BP_OP_REDUCE_MIN: return lower_reduce;
    case BP_OP_MATMUL:
    case BP_OP_QUANTIZED_MATMUL: return lower_matmul;
    case BP_OP_BLOCK_MATMUL: return lower_block_matmul;
    case BP_OP_CONV:
    case BP_OP_QUANTIZED_CONV: return lower_conv;
    case BP_OP_CONV_INPUT_GRAD: return lower_conv_input_gradient;
    case BP_OP_CONV_WEIGHT_GRAD: return lower_conv_weight_gradient;
    case BP_OP_MAX_POOL:
    case BP_OP_MAX_POOL_INDEX:
    case BP_OP_AVG_POOL: return lower_pool;
    case BP_OP_MAX_POOL_GRAD:
    case BP_OP_AVG_POOL_GRAD: return lower_pool_gradient;
    case BP_OP_SOFTMAX:
    case BP_OP_LOG_SOFTMAX:
    case BP_OP_LAYER_NORM:
    case BP_OP_RMS_NORM: return lower_normalization;
    case BP_OP_ATTENTION:
    case BP_OP_MASKED_ATTENTION:
    case BP_OP_CACHED_ATTENTION: return lower_attention;
    case BP_OP_CACHE_UPDATE:
    case BP_OP_ROTARY: return lower_head_move;
    default: return nullptr;
  }
}

/// The shader spells out each elementwise operator, so one from a later ABI must not reach it.
bool is_chained(bp_op op) {
  if (kit::is_quantization(op)) return true;
  return kit::is_elementwise(op) && op <= BP_OP_SHIFT_RIGHT &&
         (op <= BP_OP_CAST || op >= BP_OP_ADD);
}

std::string why_not_held(const Capabilities& gpu, bp_op op, const TensorType& type) {
  if (type.element == BP_F64 && !gpu.has_float64) return "this GPU has no float64";
  if (type.element == BP_F64 && bp_op_is_composite(op) != 0) {
    return concat("the Vulkan plugin has no float64 kernel for operator ", op);
  }
  if (type.count() > max_elements) {
    return concat(type, " has more than the ", max_elements,
                  " elements that the Vulkan plugin takes in one tensor");
  }
  if (type.bytes() > gpu.max_buffer_bytes) {
    return concat(type, " is larger than the ", gpu.max_buffer_bytes,
                  " bytes that this GPU allows in one buffer");
  }
  return "";
}

/// Whether attention's expansion would run on matrices where its kernel cannot, with scores that
/// take no more than a small share of any GPU's memory.
bool is_faster_as_products(const Capabilities& gpu, GraphView graph, NodeView node) {
  const TensorType q = node.input_type(0);
  const double scores = static_cast<double>(q.count()) / static_cast<double>(q.shape[3]) *
                        static_cast<double>(node.input_type(1).shape[2]);
  return gpu.matrices && node.op() != BP_OP_CACHED_ATTENTION && q.shape[3] > max_flash_depth &&
         (q.element == BP_F16 || graph.precision() == BP_PRECISION_F16) && q.shape[2] >= 64 &&
         scores <= 0x1p26;
}

std::string why_not_windowed(NodeView node) {
  constexpr std::int64_t longest = 1 << 24;
  for (std::uint32_t i = 0; i < node.attribute_count(); ++i) {
    const bp_attribute& attribute = node.attribute(i);
    const auto is_long = [](std::int64_t value) { return value > longest; };
    if (attribute.key != BP_ATTR_SHAPE && std::ranges::any_of(node.ints(attribute), is_long)) {
      return concat("the Vulkan plugin takes no window, stride or pad over ", longest);
    }
  }
  return "";
}

}  // namespace

void Lowering::lower(NodeView node) {
  if (!lower_group_norm(*this, node)) rule_for(node.op())(*this, node);
}

std::string why_not_lowered(const Capabilities& gpu, GraphView graph, NodeView node) {
  const bp_op op = node.op();
  if (rule_for(op) == nullptr && !is_chained(op) && !Lowering::needs_no_kernel(op)) {
    return concat("the Vulkan plugin has no kernel for operator ", op);
  }
  for (const TensorIds tensors : {node.inputs(), node.outputs()}) {
    for (const std::uint32_t tensor : tensors) {
      if (std::string why = why_not_held(gpu, op, graph.type(tensor)); !why.empty()) return why;
    }
  }
  const bp_op_class kind = bp_op_class_of(op);
  if (op == BP_OP_DEQUANTIZE && node.input_type(0).element == BP_I32) {
    return "the Vulkan plugin dequantizes only 8 and 16 bits in one step";
  }
  if (kind == BP_CLASS_ATTENTION &&
      std::max(node.input_type(1).shape[3], node.input_type(2).shape[3]) > max_head_length) {
    return concat("the Vulkan plugin's attention takes heads of up to ", max_head_length,
                  " elements");
  }
  if (kind == BP_CLASS_ATTENTION && is_faster_as_products(gpu, graph, node)) {
    return concat(
        "the Vulkan plugin's attention in float16 is slower than its matrix products for heads of "
        "over ",
        max_flash_depth, " elements");
  }
  const bool has_window =
      kind == BP_CLASS_CONVOLUTION || kind == BP_CLASS_POOLING || op == BP_OP_QUANTIZED_CONV;
  return has_window ? why_not_windowed(node) : "";
}

Program lower(GraphView graph, Span<kit::Constant* const> constants, Target& target) {
  Lowering lowering(graph, constants, target);
  for (const NodeView node : graph) lowering.visit(node);
  return lowering.finish();
}

}  // namespace backplane::vulkan
