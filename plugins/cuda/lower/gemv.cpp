#include "lower/gemv.hpp"

#include "kernels/decoder.hpp"

namespace backplane::cuda {
namespace {

using kernels::Prologue;

/// Whether the kernel may as well read the node's input.
bool keeps_rows(NodeView node) {
  if (node.op() != BP_OP_RESHAPE && node.op() != BP_OP_CAST) return false;
  const TensorType from = node.input_type(0), to = node.output_type();
  return from.rank() > 0 && to.rank() > 0 && from.shape.back() == to.shape.back() &&
         compute_element(from.element) == BP_F32 && compute_element(to.element) == BP_F32;
}

/// activation(gate) times another tensor.
struct Gate {
  std::uint32_t gate, other;
  Activation activation;
  std::vector<std::uint32_t> nodes;  ///< Those of the activation.
};

std::optional<Gate> match_gate(const Lowering& lowering, NodeView node) {
  for (std::size_t side = 0; node.op() == BP_OP_MUL && side < 2; ++side) {
    const std::uint32_t activated = node.inputs()[side], other = node.inputs()[1 - side];
    if (activated == other || node.input_type(0) != node.input_type(1) ||
        !lowering.sole_reader(activated))
      return {};
    if (is_made_by(lowering, activated, BP_OP_GELU_TANH)) {
      const NodeView gelu = lowering.producer(activated);
      return Gate{gelu.inputs()[0], other, {.kind = Activation::gelu_tanh}, {gelu.index()}};
    }
    if (!is_made_by(lowering, activated, BP_OP_MUL)) continue;
    const NodeView silu = lowering.producer(activated);
    for (std::size_t i = 0; i < 2; ++i) {
      const std::uint32_t x = silu.inputs()[i], sigmoid = silu.inputs()[1 - i];
      if (is_made_by(lowering, sigmoid, BP_OP_SIGMOID) && lowering.sole_reader(sigmoid) &&
          lowering.producer(sigmoid).inputs()[0] == x) {
        return Gate{x,
                    other,
                    {.kind = Activation::sigmoid, .is_gate = true},
                    {silu.index(), lowering.producer(sigmoid).index()}};
      }
    }
  }
  return {};
}

/// The rows of a product, as the kernel gets them.
struct Rows {
  Prologue prologue;
  View x, second = {}, third = {};
};

Rows rows_of(Lowering& lowering, std::uint32_t tensor) {
  const TensorType type = lowering.graph().type(tensor);
  const Shape shape{type.count() / type.shape.back(), type.shape.back()};
  const auto matrix = [&](std::uint32_t id) {
    const View view = lowering.reshaped(lowering.view(id), shape);
    return is_aligned(view) && has_aligned_rows(view) ? view
                                                      : lowering.arranged(view, view.element);
  };
  while (!lowering.is_ready(tensor) && keeps_rows(lowering.producer(tensor))) {
    tensor = lowering.producer(tensor).inputs()[0];
  }
  if (lowering.is_ready(tensor)) return {{}, matrix(tensor)};

  const NodeView node = lowering.producer(tensor);
  if (node.op() == BP_OP_MUL) {
    const Gate gate = match_gate(lowering, node).value();
    // The gate's own product may have taken the activation.
    if (lowering.is_done(gate.nodes[0]))
      return {{Prologue::gate}, matrix(node.inputs()[0]), matrix(node.inputs()[1])};
    return {{Prologue::gate, 0, gate.activation}, matrix(gate.gate), matrix(gate.other)};
  }
  const auto vector = [&](std::size_t position) {
    const View view = lowering.operand(node, position);
    if (!view) return view;
    View repeated = lowering.arranged(view, view.element).broadcast(shape);
    repeated.strides[0] = 0;
    return repeated;
  };
  const auto epsilon = static_cast<float>(node.real(BP_ATTR_EPSILON));
  return {{node.op() == BP_OP_RMS_NORM ? Prologue::rms_norm : Prologue::layer_norm, epsilon},
          matrix(node.inputs()[0]),
          vector(1),
          vector(2)};
}

}  // namespace

bool is_gemv(const Lowering& lowering, NodeView node) {
  const bool is_dense = node.op() == BP_OP_MATMUL;
  if ((!is_dense && node.op() != BP_OP_BLOCK_MATMUL) || !lowering.target.gpu.has_async_mma())
    return false;
  for (const std::uint32_t weights : node.inputs().subspan(1)) {
    if (lowering.graph().tensor(weights).constant == BP_NONE) return false;
  }
  const TensorType a = node.input_type(0);
  const std::int64_t k = a.shape.back(), rows = a.count() / k;
  if (rows > kernels::Gemv::max_rows || k % 8 != 0 ||
      kernels::gemv_shared_bytes(rows, k) > lowering.target.gpu.shared_bytes ||
      !is_half(lowering.factor_element(node, {lowering.known(node.inputs()[is_dense ? 1 : 2])}))) {
    return false;
  }
  if (is_dense) {
    const Shape b = node.input_type(1).shape;
    return b.size() == 2 && !node.flag(BP_ATTR_TRANSPOSE_A) && product(b) + 8 * k <= max_elements;
  }
  const std::int64_t block = node.integer(BP_ATTR_BLOCK);
  return node.integer(BP_ATTR_BITS) == 4 && block % 32 == 0 && k % block == 0 &&
         (node.inputs().size() == 3 || node.input_type(3).element == BP_U8);
}

std::vector<bool> find_prologues(const Lowering& lowering) {
  const GraphView graph = lowering.graph();
  // A node that waits for the chain of one that is left out would never be computed.
  const auto is_deferred = [&](std::uint32_t tensor) {
    const std::uint32_t producer = graph.tensor(tensor).producer;
    return producer != BP_NONE && lowering.chains().is_deferred(producer);
  };
  std::vector<bool> feeds_gemvs(graph.node_count()), waits(graph.node_count());
  for (std::uint32_t index = graph.node_count(); index-- > 0;) {
    const NodeView node = graph.node(index);
    const std::uint32_t y = node.outputs()[0];
    const bool is_norm = node.op() == BP_OP_RMS_NORM || node.op() == BP_OP_LAYER_NORM;
    const bool is_candidate = is_norm || node.op() == BP_OP_MUL || keeps_rows(node);
    if (!is_candidate || lowering.is_output(y) ||
        !std::ranges::all_of(lowering.readers(y), [&](std::uint32_t reader) {
          return feeds_gemvs[reader] || is_gemv(lowering, graph.node(reader));
        })) {
      continue;
    }
    feeds_gemvs[index] = keeps_rows(node);
    if (feeds_gemvs[index]) continue;
    if (!is_norm) {
      const std::optional<Gate> gate = match_gate(lowering, node);
      if (!gate || is_deferred(gate->gate) || is_deferred(gate->other)) continue;
      for (const std::uint32_t part : gate->nodes) waits[part] = true;
    }
    waits[index] = true;
  }
  for (const NodeView node : graph) {
    if (!feeds_gemvs[node.index()]) continue;
    const std::uint32_t producer = graph.tensor(node.inputs()[0]).producer;
    waits[node.index()] = (producer != BP_NONE && waits[producer]) ||
                          (node.op() == BP_OP_CAST && !is_deferred(node.inputs()[0]));
  }
  return waits;
}

bp_element widen_gemv(const Lowering& lowering, Epilogue& epilogue, bp_element element) {
  const std::optional<NodeView> next = lowering.sole_reader(epilogue.result);
  const TensorType type = lowering.graph().type(epilogue.result);
  if (epilogue.residual || epilogue.activation || !next)
    return lowering.is_output(epilogue.result) ? type.element : element;
  Epilogue wide = epilogue;
  const bool widens = next->op() == BP_OP_CAST && next->output_type().element == BP_F32;
  if (widens) wide.pass(*next);
  wide = kit::with_addends(
      lowering, wide, Layout::dense(BP_F32, type.shape), type.rank() - 1,
      [](const View&) { return false; }, [](const View&) { return true; });
  if (!widens && !wide.residual) return element;
  epilogue = wide;
  return BP_F32;
}

void emit_gemv(Lowering& lowering, NodeView node, Span<const GemvViews> layers,
               const Epilogue& epilogue) {
  const Rows rows = rows_of(lowering, node.inputs()[0]);
  std::vector<View> reads{rows.x, rows.second, rows.third, epilogue.residual}, writes;
  for (const GemvViews& layer : layers) {
    reads.insert(reads.end(), {layer.weights, layer.scales, layer.zeros, layer.bias});
    writes.push_back(layer.y);
  }
  lowering.emit(
      "gemv", reads, writes,
      [prologue = rows.prologue, activation = epilogue.activation, count = layers.size()](
          const LaunchContext& context, Tensors t) {
        kernels::GemvLayer all[kernels::Gemv::max_layers];
        for (std::size_t i = 0; i < count; ++i) {
          const Tensors own = t.subspan(4 + 4 * i);
          all[i] = {own[0], own[1], own[2], own[3], t[4 + 4 * count + i]};
        }
        kernels::gemv(context, {prologue, t[0], t[1], t[2], {all, count}, t[3], activation});
      });
}

}  // namespace backplane::cuda
