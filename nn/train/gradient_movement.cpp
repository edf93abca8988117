// The rules of the operators that move elements without changing them.
#include "train/gradient_rules.hpp"

namespace backplane::train {
namespace {

Gradients reshape_rule(const Backward& step) { return {reshape(step.dy, step.x[0].shape())}; }

Gradients broadcast_rule(const Backward& step) { return {sum_to(step.dy, step.x[0].shape())}; }

Gradients transpose_rule(const Backward& step) {
  const Shape axes = step.node.ints(BP_ATTR_AXES);
  Shape inverse = axes;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    inverse[static_cast<std::size_t>(axes[axis])] = static_cast<std::int64_t>(axis);
  }
  return {transpose(step.dy, inverse)};
}

Gradients slice_rule(const Backward& step) {
  const Shape taken = step.y.shape();
  Shape starts = step.node.ints(BP_ATTR_STARTS);
  Shape strides = step.node.ints(BP_ATTR_STRIDES);
  // PAD only goes forward, so the axes that the slice reversed are reversed again first.
  Shape backward;
  for (std::size_t axis = 0; axis < taken.size(); ++axis) {
    if (taken[axis] == 1) strides[axis] = 1;
    if (strides[axis] > 0) continue;
    backward.push_back(static_cast<std::int64_t>(axis));
    starts[axis] += (taken[axis] - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }
  const Value dy = reverse(step.dy, backward);
  return {node(
      BP_OP_PAD, {dy, scalar_like(dy, 0)},
      {{BP_ATTR_STARTS, starts}, {BP_ATTR_SHAPE, step.x[0].shape()}, {BP_ATTR_STRIDES, strides}})};
}

Gradients pad_rule(const Backward& step) {
  const Value x = step.x[0];
  const Value padding = node(BP_OP_PAD, {zeros_like(x), scalar_like(x, 1)}, settings_of(step.node));
  return {
      slice(step.dy, step.node.ints(BP_ATTR_STARTS), x.shape(), step.node.ints(BP_ATTR_STRIDES)),
      sum_to(step.dy * padding, {})};
}

Gradients concat_rule(const Backward& step) {
  const auto axis = static_cast<std::size_t>(step.node.integer(BP_ATTR_AXIS));
  Shape starts = Shape::filled(step.y.shape().size(), 0);
  Gradients gradients;
  for (const Value part : step.x) {
    const Shape shape = part.shape();
    gradients.push_back(shape[axis] == 0 ? Value() : slice(step.dy, starts, shape));
    starts[axis] += shape[axis];
  }
  return gradients;
}

Gradients gather_rule(const Backward& step) {
  const Shape shape = step.x[0].shape();
  const auto axis = static_cast<std::size_t>(step.node.integer(BP_ATTR_AXIS));
  const std::int64_t outer = product(Ints(shape).first(axis));
  const std::int64_t inner = product(Ints(shape).subspan(axis + 1));
  const std::int64_t count = step.x[1].type().count();
  const Shape taken{outer, count, inner};
  const Value indices = broadcast(reshape(step.x[1], {1, count, 1}), taken);
  const TensorType table{step.y.element(), {outer, shape[axis], inner}};
  return {reshape(add_at(table, indices, reshape(step.dy, taken), 1), shape)};
}

Gradients gather_elements_rule(const Backward& step) {
  return {add_at(step.x[0].type(), step.x[1], step.dy, step.node.integer(BP_ATTR_AXIS))};
}

Gradients scatter_elements_rule(const Backward& step) {
  const Value indices = step.x[1];
  const Setting axis(BP_ATTR_AXIS, step.node.integer(BP_ATTR_AXIS));
  const bool adds = step.node.integer(BP_ATTR_COMBINE) == BP_COMBINE_ADD;
  return {adds ? step.dy
               : node(BP_OP_SCATTER_ELEMENTS, {step.dy, indices, zeros_like(step.x[2])}, {axis}),
          Value(), node(BP_OP_GATHER_ELEMENTS, {step.dy, indices}, {axis})};
}

}  // namespace

Value reverse(Value x, Ints axes) {
  if (axes.empty()) return x;
  const Shape shape = x.shape();
  Shape starts = Shape::filled(shape.size(), 0);
  Shape strides = Shape::filled(shape.size(), 1);
  for (const std::int64_t axis : axes) {
    const auto at = static_cast<std::size_t>(axis);
    starts[at] = shape[at] - 1;
    strides[at] = -1;
  }
  return slice(x, starts, shape, strides);
}

Value add_at(const TensorType& type, Value indices, Value updates, std::int64_t axis) {
  return node(BP_OP_SCATTER_ELEMENTS, {filled(updates.graph(), type, 0), indices, updates},
              {{BP_ATTR_AXIS, axis}, {BP_ATTR_COMBINE, BP_COMBINE_ADD}});
}

Rule movement_rule(NodeView node) {
  switch (node.op()) {
    case BP_OP_RESHAPE: return reshape_rule;
    case BP_OP_TRANSPOSE: return transpose_rule;
    case BP_OP_BROADCAST: return broadcast_rule;
    case BP_OP_SLICE: return slice_rule;
    case BP_OP_CONCAT: return concat_rule;
    case BP_OP_PAD: return pad_rule;
    case BP_OP_GATHER: return gather_rule;
    case BP_OP_GATHER_ELEMENTS: return gather_elements_rule;
    case BP_OP_SCATTER_ELEMENTS: {
      const std::int64_t combine = node.integer(BP_ATTR_COMBINE);
      const bool is_linear = combine == BP_COMBINE_REPLACE || combine == BP_COMBINE_ADD;
      return is_linear ? scatter_elements_rule : nullptr;
    }
    default: return nullptr;
  }
}

}  // namespace backplane::train
