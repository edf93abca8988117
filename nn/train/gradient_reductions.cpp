// The rules of the operators that work along axes: reductions, softmax and the norms.
#include "train/gradient_rules.hpp"

namespace backplane::train {
namespace {

Gradients sum_rule(const Backward& step) { return {broadcast(step.dy, step.x[0].shape())}; }

Gradients mean_rule(const Backward& step) {
  const TensorType type = step.x[0].type();
  if (type.count() == 0) return {};
  const double share =
      static_cast<double>(step.y.type().count()) / static_cast<double>(type.count());
  return {broadcast(step.dy * share, type.shape)};
}

/// Each element's gradient is the product of the others, which y / x is not if x has a zero.
Gradients product_rule(const Backward& step) {
  const Value x = step.x[0];
  const Ints axes = step.node.ints(BP_ATTR_AXES);
  const Value is_zero = equal(x, scalar_like(x, 0));
  const Value factors = where(is_zero, scalar_like(x, 1), x);
  const Value zeros = cast(is_zero, BP_F32);
  const Value others_are_nonzero = equal(sum(zeros, axes), zeros);
  const Value whole = node(BP_OP_REDUCE_PROD, {factors}, {{BP_ATTR_AXES, axes}});
  return {only_where(others_are_nonzero, step.dy * whole / factors)};
}

/// A tie is split evenly.
Gradients extreme_rule(const Backward& step) {
  const Value wins = equal(step.x[0], step.y);
  const Value winners = sum(cast(wins, step.y.element()), step.node.ints(BP_ATTR_AXES));
  return {only_where(wins, step.dy / winners)};
}

Gradients cumsum_rule(const Backward& step) {
  const std::int64_t axis = step.node.integer(BP_ATTR_AXIS);
  return {reverse(node(BP_OP_CUMSUM, {reverse(step.dy, {axis})}, {{BP_ATTR_AXIS, axis}}), {axis})};
}

Gradients top_k_rule(const Backward& step) {
  return {add_at(step.x[0].type(), step.y.sibling(1), step.dy, step.node.integer(BP_ATTR_AXIS))};
}

Gradients softmax_rule(const Backward& step) {
  return {softmax_gradient(step.y, step.dy, step.node.integer(BP_ATTR_AXIS))};
}

Gradients log_softmax_rule(const Backward& step) {
  return {step.dy - exp(step.y) * sum(step.dy, {step.node.integer(BP_ATTR_AXIS)})};
}

Gradients norm_rule(const Backward& step) {
  const Value x = step.x[0];
  const Value scale =
      step.x.size() > 1 ? step.x[1] : filled(x.graph(), {x.element(), {x.shape().back()}}, 1);
  const bp_op op = step.node.op() == BP_OP_LAYER_NORM ? BP_OP_LAYER_NORM_GRAD : BP_OP_RMS_NORM_GRAD;
  return outputs_of(node(op, {x, step.dy, scale}, settings_of(step.node)), step.x.size());
}

Gradients batch_norm_rule(const Backward& step) {
  const Value dx = node(BP_OP_BATCH_NORM_GRAD,
                        {step.x[0], step.dy, step.x[1], step.y.sibling(1), step.y.sibling(2)},
                        settings_of(step.node));
  return outputs_of(dx, 3);
}

}  // namespace

Value softmax_gradient(Value y, Value dy, std::int64_t axis) {
  return y * (dy - sum(dy * y, {axis}));
}

Rule reduction_rule(NodeView node) {
  switch (node.op()) {
    case BP_OP_REDUCE_SUM: return sum_rule;
    case BP_OP_REDUCE_MEAN: return mean_rule;
    case BP_OP_REDUCE_PROD: return product_rule;
    case BP_OP_REDUCE_MAX:
    case BP_OP_REDUCE_MIN: return extreme_rule;
    case BP_OP_CUMSUM: return cumsum_rule;
    case BP_OP_TOP_K: return top_k_rule;
    case BP_OP_SOFTMAX: return softmax_rule;
    case BP_OP_LOG_SOFTMAX: return log_softmax_rule;
    case BP_OP_LAYER_NORM:
    case BP_OP_RMS_NORM: return norm_rule;
    case BP_OP_BATCH_NORM: return batch_norm_rule;
    default: return nullptr;
  }
}

}  // namespace backplane::train
