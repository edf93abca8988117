// The operators that work along axes.
#include "kernels/rows.hpp"
#include "lower/lowering.hpp"

namespace backplane::cuda {
namespace {

View with_axis_last(const View& view, NodeView node) {
  return view.swapped(static_cast<std::size_t>(node.integer(BP_ATTR_AXIS)), view.rank() - 1);
}

void reduce(Lowering& lowering, bp_op op, const View& x, double divisor, const View& y,
            const Shape& result, std::int64_t part_stride) {
  lowering.emit("reduce", {x}, {y}, [=](const LaunchContext& context, Tensors t) {
    const std::int64_t parts = t[1].count() / product(result);
    Tensor first = t[1];
    first.shape = result;
    kernels::reduce(context, op, t[0], divisor, first, parts, part_stride);
  });
}

/// Along the last axis.
void emit_normalization(Lowering& lowering, const char* label, const kernels::Normalization& how,
                        Views reads, const View& y) {
  const View room =
      lowering.workspace(kernels::normalize_workspace_bytes(lowering.target.gpu, reads[0]));
  lowering.emit(label, reads, {y, room}, [how](const LaunchContext& context, Tensors t) {
    kernels::normalize(context, how, t[0], t[1], t[2], t[3], t[4].data);
  });
}

}  // namespace

void emit_reduction(Lowering& lowering, bp_op op, const View& x, const View& y, bool of_squares) {
  const bool is_mean = op == BP_OP_REDUCE_MEAN;
  if (is_mean) op = BP_OP_REDUCE_SUM;
  const std::int64_t terms = x.count() / y.count();
  const double divisor = is_mean ? static_cast<double>(terms) : 1;
  const std::int64_t parts = kernels::reduction_parts(lowering.target.gpu, x, y.shape);
  const bp_op first = of_squares ? bp_op{BP_OP_MUL} : op;
  if (parts == 1) return reduce(lowering, first, x, divisor, y, y.shape, 0);

  // The parts lie along one of the reduced axes.
  std::size_t axis = 0;
  while (x.shape[axis] == y.shape[axis]) ++axis;
  Shape shape = y.shape;
  shape[axis] = parts;
  const View partial = lowering.allocate(compute_element(x.element), shape, x.order());
  reduce(lowering, first, x, 1, partial, y.shape, partial.strides[axis]);
  reduce(lowering, op, partial, divisor, y, y.shape, 0);
}

void lower_reduce(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  emit_reduction(lowering, node.op(), x, lowering.result(node, x.order()));
}

bool lower_sum_of_squares(Lowering& lowering, const kit::Chain& chain) {
  const kit::Expr& square = chain.values.back();
  const std::optional<NodeView> sum = lowering.sole_reader(square.tensor);
  const View x = lowering.known(chain.values[0].tensor);
  const bool is_widened = chain.values.size() == 3 && chain.values[1].op == BP_OP_CAST;
  if (square.op != BP_OP_MUL || square.operands[0] != square.operands[1] || !sum || !x ||
      (chain.values.size() != 2 && !is_widened) || compute_element(x.element) != BP_F32 ||
      sum->output_type().element != BP_F32 ||
      (sum->op() != BP_OP_REDUCE_SUM && sum->op() != BP_OP_REDUCE_MEAN)) {
    return false;
  }
  lowering.mark_done(sum->index());
  emit_reduction(lowering, sum->op(), x, lowering.result(*sum, x.order()), true);
  return true;
}

void lower_cumulative_sum(Lowering& lowering, NodeView node) {
  const View x = with_axis_last(lowering.operand(node, 0), node);
  const View y = with_axis_last(lowering.result(node, lowering.operand(node, 0).order()), node);
  const View room =
      lowering.workspace(kernels::cumulative_sum_workspace_bytes(lowering.target.gpu, x));
  lowering.emit("cumulative_sum", {x}, {y, room}, [](const LaunchContext& context, Tensors t) {
    kernels::cumulative_sum(context, t[0], t[1], t[2].data);
  });
}

void lower_top_k(Lowering& lowering, NodeView node) {
  const View x = with_axis_last(lowering.operand(node, 0), node);
  const View positions = lowering.allocate(BP_I64, node.output_type().shape);
  lowering.define(node.outputs()[1], positions);
  const View room =
      lowering.workspace(kernels::top_k_workspace_bytes(x, node.integer(BP_ATTR_COUNT)));
  lowering.emit("top_k", {x}, {with_axis_last(positions, node), room},
                [largest = node.flag(BP_ATTR_LARGEST)](const LaunchContext& context, Tensors t) {
                  kernels::top_k(context, t[0], largest, t[1], t[2].data);
                });
  if (lowering.readers(node.outputs()[0]).empty() && !lowering.is_output(node.outputs()[0])) return;
  lowering.emit("gather", {x, with_axis_last(positions, node)},
                {with_axis_last(lowering.result(node, row_major(x.rank())), node)},
                [](const LaunchContext& context, Tensors t) {
                  kernels::gather(context, t[0], t[1], t[0].rank() - 1, t[2]);
                });
}

void lower_softmax(Lowering& lowering, NodeView node) {
  using enum kernels::Normalization::Kind;
  const View x = lowering.operand(node, 0);
  emit_normalization(lowering, "softmax", {node.op() == BP_OP_SOFTMAX ? softmax : log_softmax},
                     {with_axis_last(x, node), {}, {}},
                     with_axis_last(lowering.result(node, x.order()), node));
}

void lower_norm(Lowering& lowering, NodeView node) {
  using enum kernels::Normalization::Kind;
  if (lower_group_norm(lowering, node)) return;
  View x = lowering.operand(node, 0);
  const bool is_multiplied = lowering.reaches(node.outputs()[0]).gemm;
  if (is_multiplied && has_adjacent_rows(x)) x = lowering.arranged(x, x.element);
  const auto parameter = [&](std::size_t position) {
    const View view = lowering.operand(node, position);
    return view ? lowering.arranged(view, compute_element(x.element)) : view;
  };
  const View scale = parameter(1), bias = parameter(2);
  const bool fits_f16 = lowering.is_narrowed(x) && (!scale || lowering.fits_f16(scale)) &&
                        (!bias || lowering.fits_f16(bias));
  // Exporters compute a norm of 16-bit floats in float32, and cast its result.
  kit::Epilogue after = kit::Epilogue::after(node);
  const std::optional<NodeView> next = lowering.sole_reader(after.result);
  if (next && next->op() == BP_OP_CAST && x.element != BP_F64 &&
      is_half(next->output_type().element))
    after.pass(*next);
  const View y = lowering.allocate(lowering.stored(after.result, fits_f16), x.shape,
                                   has_adjacent_rows(x) ? x.order() : row_major(x.rank()));
  lowering.define_fused(after, y);
  emit_normalization(
      lowering, "normalize",
      {node.op() == BP_OP_LAYER_NORM ? layer_norm : rms_norm, node.real(BP_ATTR_EPSILON)},
      {x, scale, bias}, y);
}

}  // namespace backplane::cuda
