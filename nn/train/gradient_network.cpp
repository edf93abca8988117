// The rules of matrix products, convolutions, pooling and attention.
#include <cmath>

#include "train/gradient_rules.hpp"

namespace backplane::train {
namespace {

/// All leading axes joined into one.
Value as_rows(Value x) {
  const Shape shape = x.shape();
  return reshape(x, {product(Ints(shape).first(shape.size() - 1)), shape.back()});
}

Gradients matmul_rule(const Backward& step) {
  Value a = step.x[0];
  const Value b = step.x[1];
  Value dy = step.dy;
  const bool transpose_a = step.node.flag(BP_ATTR_TRANSPOSE_A);
  const bool transpose_b = step.node.flag(BP_ATTR_TRANSPOSE_B);
  const Value da =
      transpose_a ? matmul(b, dy, transpose_b, true) : matmul(dy, b, false, !transpose_b);
  // A weight that the whole batch shares takes one product, not one for each sample and a sum.
  if (b.shape().size() == 2 && !transpose_a) {
    a = as_rows(a);
    dy = as_rows(dy);
  }
  const Value db =
      transpose_b ? matmul(dy, a, true, transpose_a) : matmul(a, dy, !transpose_a, false);
  return {sum_to(da, step.x[0].shape()), sum_to(db, b.shape())};
}

std::vector<Setting> settings_without_shape(NodeView of) {
  std::vector<Setting> settings = settings_of(of);
  std::erase_if(settings, [](const Setting& setting) { return setting.key() == BP_ATTR_SHAPE; });
  return settings;
}

/// A gradient operator with the geometry of the step's node and the shape of `source`.
Value gradient_node(bp_op op, Values inputs, const Backward& step, Value source) {
  std::vector<Setting> settings = settings_without_shape(step.node);
  settings.emplace_back(BP_ATTR_SHAPE, source.shape());
  return node(op, inputs, settings);
}

Gradients conv_rule(const Backward& step) {
  const Value x = step.x[0];
  const Value weight = step.x[1];
  Gradients gradients{gradient_node(BP_OP_CONV_INPUT_GRAD, {step.dy, weight}, step, x),
                      gradient_node(BP_OP_CONV_WEIGHT_GRAD, {x, step.dy}, step, weight)};
  if (step.x.size() > 2) {
    const Shape bias = step.x[2].shape();
    Shape per_channel = Shape::filled(x.shape().size(), 1);
    per_channel[1] = bias[0];
    gradients.push_back(reshape(sum_to(step.dy, per_channel), bias));
  }
  return gradients;
}

Gradients transposed_conv_rule(const Backward& step) {
  const Value weight = step.x[1];
  return {conv(step.dy, weight, settings_without_shape(step.node)),
          gradient_node(BP_OP_CONV_WEIGHT_GRAD, {step.dy, step.x[0]}, step, weight)};
}

Gradients max_pool_rule(const Backward& step) {
  return {node(BP_OP_MAX_POOL_GRAD, {step.x[0], step.dy}, settings_of(step.node))};
}

Gradients avg_pool_rule(const Backward& step) {
  return {gradient_node(BP_OP_AVG_POOL_GRAD, {step.dy}, step, step.x[0])};
}

/// The softmax inside an attention node, which the forward pass does not keep.
Value attention_weights(const Backward& step) {
  Value scores = matmul(step.x[0] * step.node.real(BP_ATTR_SCALE), step.x[1], false, true);
  const Value hidden = scalar_like(scores, -HUGE_VAL);
  if (step.x.size() > 4) scores = only_where(step.x[4], scores);
  if (step.x.size() > 3) scores = scores + step.x[3];
  if (step.node.flag(BP_ATTR_CAUSAL)) {
    const Shape shape = scores.shape();
    const Value query = positions(scores.graph(), {shape[2], 1}, 0);
    const Value key = positions(scores.graph(), {1, shape[3]}, 1);
    scores = where(less_than(query, key), hidden, scores);
  }
  const Value weights = softmax(scores);
  if (step.node.op() == BP_OP_MASKED_ATTENTION) {
    return step.node.flag(BP_ATTR_ZERO_NAN) ? only_where(equal(weights, weights), weights)
                                            : weights;
  }
  if (step.x.size() == 3) return weights;
  const Value best = node(BP_OP_REDUCE_MAX, {scores}, {{BP_ATTR_AXES, {3}}});
  return except_where(equal(best, hidden), weights);
}

Gradients attention_rule(const Backward& step) {
  const Value query = step.x[0];
  const Value key = step.x[1];
  const Value value = step.x[2];
  const double scale = step.node.real(BP_ATTR_SCALE);
  // A plan drops these two unless the mask is trained, or some scores are not `visible`.
  const Value weights = attention_weights(step);
  const Value dscores = softmax_gradient(weights, matmul(step.dy, value, false, true), 3);
  Gradients gradients;
  if (step.x.size() > 4) {
    const Value dproducts = only_where(step.x[4], dscores);
    gradients = {matmul(dproducts, key) * scale, matmul(dproducts, query, true) * scale,
                 matmul(weights, step.dy, true)};
  } else {
    std::vector<Value> inputs = step.x;
    inputs.insert(inputs.begin() + 3, {step.y, step.dy});
    gradients =
        outputs_of(node(BP_OP_ATTENTION_GRAD, inputs,
                        {{BP_ATTR_SCALE, scale}, {BP_ATTR_CAUSAL, step.node.flag(BP_ATTR_CAUSAL)}}),
                   3);
  }
  if (step.x.size() > 3) gradients.push_back(sum_to(dscores, step.x[3].shape()));
  return gradients;
}

}  // namespace

Rule network_rule(NodeView node) {
  switch (node.op()) {
    case BP_OP_MATMUL: return matmul_rule;
    case BP_OP_CONV: return conv_rule;
    case BP_OP_CONV_INPUT_GRAD: return transposed_conv_rule;
    case BP_OP_MAX_POOL: return max_pool_rule;
    case BP_OP_AVG_POOL: return avg_pool_rule;
    case BP_OP_ATTENTION:
    case BP_OP_MASKED_ATTENTION: return attention_rule;
    default: return nullptr;
  }
}

}  // namespace backplane::train
