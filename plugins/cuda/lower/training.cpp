// The composites that only training uses.
#include "kernels/training.hpp"

#include "lower/epilogue.hpp"

namespace backplane::cuda {
namespace {

/// A dense tensor, as a matrix with rows of that length. Absent if it is.
View as_rows(const View& dense, std::int64_t length) {
  if (!dense) return {};
  return {Layout::dense(dense.element, {dense.count() / length, length}), dense.storage,
          dense.offset};
}

View dense_operand(Lowering& lowering, NodeView node, std::size_t position, const Order& order) {
  const View view = lowering.operand(node, position);
  return lowering.arranged(view, view.element, order);
}

View vector_operand(Lowering& lowering, NodeView node, std::size_t position) {
  return dense_operand(lowering, node, position, row_major(1));
}

/// Allocates and defines one of the later outputs, if the node has it.
View vector_result(Lowering& lowering, NodeView node, std::size_t position) {
  if (position >= node.outputs().size()) return {};
  const TensorType type = node.output_type(position);
  lowering.define(node.outputs()[position], lowering.allocate(type.element, type.shape));
  return lowering.known(node.outputs()[position]);
}

/// Takes over an addition of a tensor that is there already, and that lies in that order.
Epilogue with_residual(const Lowering& lowering, NodeView node, const Order& order) {
  Epilogue epilogue = Epilogue::after(node);
  const std::optional<NodeView> add = lowering.sole_reader(epilogue.result);
  if (!add || add->op() != BP_OP_ADD || add->output_type() != node.output_type()) return epilogue;
  const View& other = lowering.known(epilogue.other_input(*add));
  if (!other || other.shape != node.output_type().shape || !other.is_dense(order) ||
      !is_aligned(other))
    return epilogue;
  epilogue.residual = other;
  epilogue.pass(*add);
  return epilogue;
}

void lower_batch_norm(Lowering& lowering, NodeView node) {
  const Order order = channels_last(node.output_type().rank());
  const View x = dense_operand(lowering, node, 0, order);
  const Epilogue after = kit::with_activation(
      lowering, with_residual(lowering, node, order),
      [](const Activation& f) { return f.is_plain() && f.kind == Activation::relu; });
  const bool fits_f16 =
      lowering.is_narrowed(x) && (!after.residual || lowering.is_narrowed(after.residual));
  const View y = lowering.allocate(lowering.stored(after.result, fits_f16), x.shape, order);
  const std::int64_t channels = x.shape[1];
  const View rows = as_rows(x, channels);
  lowering.emit(
      "batch_norm",
      {rows, vector_operand(lowering, node, 1), vector_operand(lowering, node, 2),
       as_rows(after.residual, channels)},
      {as_rows(y, channels), vector_result(lowering, node, 1), vector_result(lowering, node, 2),
       lowering.workspace(kernels::batch_norm_workspace_bytes(lowering.target.gpu, rows))},
      [epsilon = node.real(BP_ATTR_EPSILON), has_relu = static_cast<bool>(after.activation)](
          const LaunchContext& context, Tensors t) {
        kernels::batch_norm(context, {epsilon, t[0], t[1], t[5], t[6], t[7].data}, t[2], t[3],
                            has_relu, t[4]);
      });
  lowering.define_fused(after, y);
}

void lower_batch_norm_gradient(Lowering& lowering, NodeView node) {
  const Order order = channels_last(node.output_type().rank());
  const View x = dense_operand(lowering, node, 0, order),
             dy = dense_operand(lowering, node, 1, order);
  const View dx = lowering.allocate(lowering.stored(node.outputs()[0], false), x.shape, order);
  const std::int64_t channels = x.shape[1];
  const View rows = as_rows(x, channels);
  lowering.emit(
      "batch_norm_gradient",
      {rows, as_rows(dy, channels), vector_operand(lowering, node, 2),
       vector_operand(lowering, node, 3), vector_operand(lowering, node, 4)},
      {as_rows(dx, channels), vector_result(lowering, node, 1), vector_result(lowering, node, 2),
       lowering.workspace(kernels::batch_norm_workspace_bytes(lowering.target.gpu, rows))},
      [epsilon = node.real(BP_ATTR_EPSILON)](const LaunchContext& context, Tensors t) {
        kernels::batch_norm_gradient(context, {epsilon, t[0], t[2], t[3], t[4], t[8].data}, t[1],
                                     t[5], t[6], t[7]);
      });
  lowering.define(node.outputs()[0], dx);
}

/// As x lies, if its rows are contiguous.
Order order_of_rows(const View& x) {
  const Order order = x.order();
  return order.back() + 1 == std::ssize(order) ? order : row_major(x.rank());
}

void lower_norm_gradient(Lowering& lowering, NodeView node) {
  const Order order = order_of_rows(lowering.operand(node, 0));
  const View x = dense_operand(lowering, node, 0, order),
             dy = dense_operand(lowering, node, 1, order);
  const Epilogue after = with_residual(lowering, node, order);
  const View dx = lowering.allocate(lowering.stored(after.result, false), x.shape, order);
  const std::int64_t length = x.shape.back();
  const View rows = as_rows(x, length);
  lowering.emit(
      "norm_gradient",
      {rows, as_rows(dy, length), vector_operand(lowering, node, 2),
       as_rows(after.residual, length)},
      {as_rows(dx, length), vector_result(lowering, node, 1), vector_result(lowering, node, 2),
       lowering.workspace(kernels::norm_gradient_workspace_bytes(lowering.target.gpu, rows))},
      [epsilon = node.real(BP_ATTR_EPSILON)](const LaunchContext& context, Tensors t) {
        kernels::norm_gradient(context,
                               {epsilon, t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7].data});
      });
  lowering.define_fused(after, dx);
}

void lower_gelu_gradient(Lowering& lowering, NodeView node) {
  const Order order = lowering.operand(node, 0).order();
  const View x = dense_operand(lowering, node, 0, order),
             dy = dense_operand(lowering, node, 1, order);
  const View dx = lowering.allocate(lowering.stored(node.outputs()[0], lowering.is_narrowed(dy)),
                                    x.shape, order);
  lowering.emit("gelu_gradient", {x, dy}, {dx}, [](const LaunchContext& context, Tensors t) {
    kernels::gelu_gradient(context, t[0], t[1], t[2]);
  });
  lowering.allow_in_place(dy, dx);
  lowering.define(node.outputs()[0], dx);
}

bp_element head_element(const Capabilities& gpu, GraphView graph, NodeView node) {
  const bp_element element = node.output_type().element;
  return element == BP_F32 ? narrow_element(graph.precision(), gpu) : element;
}

void lower_attention_gradient(Lowering& lowering, NodeView node) {
  const bp_element element = head_element(lowering.target.gpu, lowering.graph(), node);
  std::vector<View> reads, writes;
  for (std::size_t i = 0; i < 5; ++i)
    reads.push_back(in_aligned_rows(lowering, lowering.operand(node, i), element));
  const Shape q = reads[0].shape;
  const View mask = lowering.operand(node, 5);
  reads.push_back(mask ? mask.broadcast({q[0], q[1], q[2], reads[1].shape[2]}) : mask);
  // The views that led to an operand then lead back from its gradient.
  for (std::size_t i = 0; i < 3; ++i)
    writes.push_back(lowering.allocate(element, reads[i].shape, order_of_rows(reads[i])));
  writes.push_back(lowering.workspace(kernels::attention_gradient_workspace_bytes(q)));
  lowering.emit("attention_gradient", reads, writes,
                [scale = node.real(BP_ATTR_SCALE), causal = node.flag(BP_ATTR_CAUSAL)](
                    const LaunchContext& context, Tensors t) {
                  kernels::attention_gradient(context, {scale, causal, t[0], t[1], t[2], t[3], t[4],
                                                        t[5], t[6], t[7], t[8], t[9].data});
                });
  for (std::size_t i = 0; i < 3; ++i) lowering.define(node.outputs()[i], writes[i]);
}

bool has_kernel(const Capabilities& gpu, GraphView graph, NodeView node) {
  const TensorType x = node.input_type(0);
  const auto is_packs = [](std::int64_t count) { return count % kernels::norm_pack == 0; };
  switch (node.op()) {
    case BP_OP_BATCH_NORM:
    case BP_OP_BATCH_NORM_GRAD: return is_packs(x.shape[1]);
    case BP_OP_GELU_GRAD: return is_packs(x.count());
    case BP_OP_ATTENTION_GRAD:
      return gpu.has_async_mma() && is_half(head_element(gpu, graph, node)) &&
             is_packs(x.shape[3]) && x.shape[3] <= kernels::max_gradient_head_size &&
             x.shape[3] == node.input_type(2).shape[3];
    default: return is_packs(x.shape.back()) && x.shape.back() <= kernels::max_norm_gradient_row;
  }
}

}  // namespace

std::string why_not_training(const Capabilities& gpu, GraphView graph, NodeView node) {
  return has_kernel(gpu, graph, node) ? ""
                                      : "in this shape and type the composite runs as its parts";
}

void lower_training(Lowering& lowering, NodeView node) {
  switch (node.op()) {
    case BP_OP_BATCH_NORM: return lower_batch_norm(lowering, node);
    case BP_OP_BATCH_NORM_GRAD: return lower_batch_norm_gradient(lowering, node);
    case BP_OP_GELU_GRAD: return lower_gelu_gradient(lowering, node);
    case BP_OP_ATTENTION_GRAD: return lower_attention_gradient(lowering, node);
    default: return lower_norm_gradient(lowering, node);
  }
}

}  // namespace backplane::cuda
