#include "lower/gemv.hpp"

namespace backplane::cuda {
namespace {

using Rule = void (*)(Lowering&, NodeView);

/// Null for what the planner deals with, for optimizer steps, and for unknown operators.
Rule rule_for(bp_op op) {
  switch (op) {
    case BP_OP_RESHAPE: return lower_reshape;
    case BP_OP_BITCAST: return lower_bitcast;
    case BP_OP_IOTA: return lower_iota;
    case BP_OP_RANDOM: return lower_random;
    case BP_OP_CONCAT: return lower_concat;
    case BP_OP_PAD: return lower_pad;
    case BP_OP_GATHER: return lower_gather;
    case BP_OP_GATHER_ELEMENTS: return lower_gather_elements;
    case BP_OP_SCATTER_ELEMENTS: return lower_scatter;
    case BP_OP_REDUCE_SUM:
    case BP_OP_REDUCE_MEAN:
    case BP_OP_REDUCE_PROD:
    case BP_OP_REDUCE_MAX:
    case BP_OP_REDUCE_MIN: return lower_reduce;
    case BP_OP_CUMSUM: return lower_cumulative_sum;
    case BP_OP_TOP_K: return lower_top_k;
    case BP_OP_MATMUL: return lower_matmul;
    case BP_OP_CONV: return lower_conv;
    case BP_OP_CONV_INPUT_GRAD: return lower_conv_input_gradient;
    case BP_OP_CONV_WEIGHT_GRAD: return lower_conv_weight_gradient;
    case BP_OP_MAX_POOL:
    case BP_OP_MAX_POOL_INDEX:
    case BP_OP_AVG_POOL: return lower_pool;
    case BP_OP_MAX_POOL_GRAD:
    case BP_OP_AVG_POOL_GRAD: return lower_pool_gradient;
    case BP_OP_SOFTMAX:
    case BP_OP_LOG_SOFTMAX: return lower_softmax;
    case BP_OP_LAYER_NORM:
    case BP_OP_RMS_NORM: return lower_norm;
    case BP_OP_ATTENTION:
    case BP_OP_MASKED_ATTENTION:
    case BP_OP_CACHED_ATTENTION: return lower_attention;
    case BP_OP_CACHE_UPDATE:
    case BP_OP_ROTARY: return lower_head_moves;
    case BP_OP_RECURRENT: return lower_recurrent;
    case BP_OP_QUANTIZE:
    case BP_OP_DEQUANTIZE: return lower_conversion;
    case BP_OP_QUANTIZED_MATMUL: return lower_quantized_matmul;
    case BP_OP_QUANTIZED_CONV: return lower_quantized_conv;
    case BP_OP_BLOCK_MATMUL: return lower_block_matmul;
    case BP_OP_BATCH_NORM:
    case BP_OP_BATCH_NORM_GRAD:
    case BP_OP_LAYER_NORM_GRAD:
    case BP_OP_RMS_NORM_GRAD:
    case BP_OP_GELU_GRAD:
    case BP_OP_ATTENTION_GRAD: return lower_training;
    default: return nullptr;
  }
}

}  // namespace

void Lowering::lower(NodeView node) { rule_for(node.op())(*this, node); }

std::string why_not_lowered(const Capabilities& gpu, GraphView graph, NodeView node) {
  const bp_op op = node.op();
  if (rule_for(op) == nullptr && !is_update(op) && !kit::is_elementwise(op) &&
      !Lowering::needs_no_kernel(op)) {
    return concat("the CUDA plugin has no kernel for operator ", op);
  }
  const bp_op_class kind = bp_op_class_of(op);
  const bool lacks_float64 = kind == BP_CLASS_QUANTIZATION || kind == BP_CLASS_RECURRENT ||
                             kind == BP_CLASS_POSITIONAL || kind == BP_CLASS_TRAINING ||
                             op == BP_OP_CACHED_ATTENTION;
  for (const TensorIds tensors : {node.inputs(), node.outputs()}) {
    for (const std::uint32_t tensor : tensors) {
      if (lacks_float64 && graph.type(tensor).element == BP_F64) {
        return concat("the CUDA plugin has no float64 kernel for operator ", op);
      }
      if (graph.type(tensor).count() <= max_elements) continue;
      return concat(graph.type(tensor), " has more than the ", max_elements,
                    " elements that the CUDA plugin takes in one tensor");
    }
  }
  if (convolves(op) || kind == BP_CLASS_POOLING) {
    constexpr std::int64_t longest = 1 << 24;
    for (std::uint32_t i = 0; i < node.attribute_count(); ++i) {
      if (node.attribute(i).key == BP_ATTR_SHAPE) continue;
      for (const std::int64_t value : node.ints(node.attribute(i))) {
        if (value > longest)
          return concat("the CUDA plugin takes no window, stride or pad over ", longest);
      }
    }
  }
  constexpr std::int64_t longest_sorted = 1 << 29;
  if (op == BP_OP_TOP_K && node.integer(BP_ATTR_COUNT) > 128 &&
      node.input_type(0).shape[node.integer(BP_ATTR_AXIS)] > longest_sorted) {
    return concat("the CUDA plugin sorts at most ", longest_sorted, " elements");
  }
  if (op == BP_OP_CACHED_ATTENTION) return why_not_cached_attention(node);
  if (kind == BP_CLASS_TRAINING) return why_not_training(gpu, graph, node);
  if (op == BP_OP_RECURRENT) return why_not_recurrent(gpu, node);
  const bool is_8_bit = op == BP_OP_QUANTIZED_MATMUL || op == BP_OP_QUANTIZED_CONV;
  return is_8_bit ? why_not_quantized_gemm(gpu, node) : "";
}

Program lower(GraphView graph, Span<kit::Constant* const> constants, const Target& target) {
  Lowering lowering(graph, constants, target);

  std::unordered_map<std::uint32_t, Peak> peaks;
  // Whether a later node takes it over.
  std::vector<bool> waits = find_prologues(lowering);
  for (const NodeView node : graph) {
    if (std::optional<Peak> peak = find_peak(lowering, node)) {
      for (const std::uint32_t index : peak->nodes) waits[index] = true;
      peaks.emplace(node.index(), std::move(*peak));
    }
  }

  // Optimizer steps wait until something needs one of them, and then share their launches.
  std::vector<NodeView> updates;
  const auto is_awaited = [&](std::uint32_t tensor) {
    if (lowering.known(tensor)) return false;
    const NodeView producer = lowering.producer(tensor);
    return is_update(producer.op()) || is_update_guard(lowering, producer);
  };
  for (const NodeView node : graph) {
    if (lowering.is_done(node.index())) continue;
    if (is_update_guard(lowering, node) && !lowering.known(node.inputs()[1]) &&
        !is_awaited(node.inputs()[0]))
      continue;
    if (std::any_of(node.inputs().begin(), node.inputs().end(), is_awaited)) {
      lower_updates(lowering, std::exchange(updates, {}));
    }
    for (const std::uint32_t input : node.inputs()) {
      if (lowering.is_ready(input)) continue;
      const NodeView producer = lowering.producer(input);
      if (is_quantized_residual(lowering, producer)) lowering.visit(producer);
    }
    if (is_update(node.op())) {
      updates.push_back(node);
    } else if (const auto peak = peaks.find(node.index()); peak != peaks.end()) {
      lower_peak(lowering, node, peak->second);
    } else if (!waits[node.index()] && !is_quantized_residual(lowering, node)) {
      lowering.visit(node);
    }
  }
  lower_updates(lowering, updates);
  return lowering.finish();
}

}  // namespace backplane::cuda
