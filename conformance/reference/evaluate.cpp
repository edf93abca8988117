#include "conformance/reference/evaluate.hpp"

#include "conformance/reference/kernels.hpp"

namespace backplane::reference {
namespace {

void dispatch(const Call& call) {
  const bp_op op = call.node.op();
  switch (bp_op_class_of(op)) {
    case BP_CLASS_UNARY: return unary(call);
    case BP_CLASS_CAST: return cast(call);
    case BP_CLASS_BINARY:
    case BP_CLASS_COMPARISON: return binary(call);
    case BP_CLASS_SELECT: return select(call);
    case BP_CLASS_REDUCTION: return reduce(call);
    case BP_CLASS_MATMUL: return matmul(call);
    case BP_CLASS_CONVOLUTION: return convolution(call);
    case BP_CLASS_ATTENTION: return attention(call);
    case BP_CLASS_RECURRENT: return recurrent(call);
    case BP_CLASS_OPTIMIZER: return optimizer_step(call);
    default: break;
  }
  switch (op) {
    case BP_OP_FILL: return fill(call);
    case BP_OP_IOTA: return iota(call);
    case BP_OP_RANDOM: return random(call);
    case BP_OP_RESHAPE: return reshape(call);
    case BP_OP_TRANSPOSE: return transpose(call);
    case BP_OP_BROADCAST: return broadcast(call);
    case BP_OP_SLICE: return slice(call);
    case BP_OP_PAD: return pad(call);
    case BP_OP_GATHER: return gather(call);
    case BP_OP_GATHER_ELEMENTS: return gather_elements(call);
    case BP_OP_SCATTER_ELEMENTS: return scatter_elements(call);
    case BP_OP_BITCAST: return bitcast(call);
    case BP_OP_CUMSUM: return cumsum(call);
    case BP_OP_TOP_K: return top_k(call);
    case BP_OP_CACHE_UPDATE: return cache_update(call);
    case BP_OP_ROTARY: return rotary(call);
    case BP_OP_QUANTIZE: return quantize(call);
    case BP_OP_DEQUANTIZE: return dequantize(call);
    case BP_OP_UNPACK: return unpack(call);
    case BP_OP_BLOCK_MATMUL: return block_matmul(call);
    case BP_OP_CONCAT: return concatenate(call);
    case BP_OP_MAX_POOL:
    case BP_OP_MAX_POOL_INDEX:
    case BP_OP_MAX_POOL_GRAD: return max_pool(call);
    case BP_OP_AVG_POOL:
    case BP_OP_AVG_POOL_GRAD: return avg_pool(call);
    case BP_OP_SOFTMAX:
    case BP_OP_LOG_SOFTMAX: return softmax(call);
    case BP_OP_LAYER_NORM:
    case BP_OP_RMS_NORM: return norm(call);
    case BP_OP_BATCH_NORM: return batch_norm(call);
    case BP_OP_BATCH_NORM_GRAD: return batch_norm_gradient(call);
    case BP_OP_LAYER_NORM_GRAD:
    case BP_OP_RMS_NORM_GRAD: return norm_gradient(call);
    case BP_OP_GELU_GRAD: return gelu_gradient(call);
    case BP_OP_ATTENTION_GRAD: return attention_gradient(call);
    case BP_OP_QUANTIZED_MATMUL:
    case BP_OP_QUANTIZED_CONV: return quantized_product(call);
    default: fail(BP_UNSUPPORTED, "operator ", op, " has no reference kernel");
  }
}

/// Wraps integers to their width. A float that is too large for its format may reach the next node
/// as an infinity or, in a fusion, as it is, so nothing that follows from it can be judged.
void store(Tensor& tensor, bool is_last) {
  for (Number& number : tensor.numbers) {
    if (number.is_integer()) {
      number.whole = wrap(number.whole, tensor.type.element);
      number.is_uint64 = tensor.type.element == BP_U64;
    } else if (!is_last && std::isfinite(number.value) &&
               std::abs(number.value) + number.error > tensor.format->largest) {
      number.error = infinity;
    }
  }
}

/// A fused product may start its sum from a bias or a residual, which is then rounded at each term.
void allow_for_fused_sum(const Call& call) {
  constexpr double steps = 32;
  Tensor& y = call.result();
  for (const Shape& at : Indices(y.shape())) {
    const double size = std::abs(call[0].at(at).value) + std::abs(call[1].at(at).value);
    if (std::isfinite(size)) y.at(at).error += steps * y.format->arithmetic * size;
  }
}

}  // namespace

std::vector<NodeView> live_nodes(GraphView graph) {
  std::vector<bool> needed(graph.tensor_count());
  for (std::uint32_t i = 0; i < graph.output_count(); ++i) needed[graph.output(i).tensor] = true;
  std::vector<NodeView> nodes;
  for (std::uint32_t i = graph.node_count(); i-- > 0;) {
    const NodeView node = graph.node(i);
    if (std::ranges::none_of(node.outputs(), [&](std::uint32_t id) { return bool(needed[id]); })) {
      continue;
    }
    for (const std::uint32_t id : node.inputs()) needed[id] = true;
    nodes.push_back(node);
  }
  return {nodes.rbegin(), nodes.rend()};
}

std::vector<Tensor> evaluate(GraphView graph, Span<const Tensor> inputs,
                             Span<const Tensor> constants, bp_precision precision) {
  std::vector<Tensor> tensors(graph.tensor_count());
  for (std::size_t i = 0; i < inputs.size(); ++i) tensors[graph.inputs()[i]] = inputs[i];
  for (std::size_t i = 0; i < constants.size(); ++i) tensors[graph.constants()[i]] = constants[i];
  for (Tensor& given : tensors) store(given, true);

  const std::vector<NodeView> nodes = live_nodes(graph);
  bool after_product = false;
  for (const NodeView& node : nodes) {
    std::vector<const Tensor*> operands;
    for (const std::uint32_t id : node.inputs()) operands.push_back(&tensors[id]);
    // A node's outputs have consecutive ids.
    const Span<Tensor> results(&tensors[node.outputs()[0]], node.outputs().size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = Tensor(node.output_type(i), precision);
    }
    const Call call{node, operands, results};
    dispatch(call);
    after_product = after_product || node.op() == BP_OP_MATMUL || node.op() == BP_OP_CONV ||
                    node.op() == BP_OP_BLOCK_MATMUL;
    const bool adds = node.op() == BP_OP_ADD || node.op() == BP_OP_SUB;
    if (after_product && adds && results[0].format != nullptr) allow_for_fused_sum(call);
    for (Tensor& result : results) store(result, &node == &nodes.back());
  }
  return tensors;
}

}  // namespace backplane::reference
