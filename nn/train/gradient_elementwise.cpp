// Where a function has a kink, these rules take the same side as PyTorch.
#include <cmath>
#include <numbers>

#include "train/gradient_rules.hpp"

namespace backplane::train {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

Value gelu_tanh_slope(Value x) {
  constexpr double linear = sqrt2 * inv_sqrtpi;
  constexpr double cubic = 0.044715 * linear;
  const Value square = x * x;
  const Value t = tanh(x * (square * cubic + linear));
  return (t + 1.0 + x * (1.0 - t * t) * (square * (3 * cubic) + linear)) * 0.5;
}

Gradients unary(const Backward& step) {
  const Value x = step.x[0];
  const Value y = step.y;
  const Value dy = step.dy;
  switch (step.node.op()) {
    case BP_OP_ABS: return {dy * node(BP_OP_SIGN, {x})};
    case BP_OP_NEG: return {-dy};
    // Reading y lets a plugin fuse the forward RELU and never store x.
    case BP_OP_RELU: return {only_where(less_than(scalar_like(y, 0), y), dy)};
    case BP_OP_SQRT: return {dy / (y * 2.0)};
    case BP_OP_EXP: return {dy * y};
    case BP_OP_EXPM1: return {dy * (y + 1.0)};
    case BP_OP_LOG: return {dy / x};
    case BP_OP_LOG1P: return {dy / (x + 1.0)};
    case BP_OP_SIN: return {dy * node(BP_OP_COS, {x})};
    case BP_OP_COS: return {-(dy * node(BP_OP_SIN, {x}))};
    case BP_OP_TAN: return {dy * (y * y + 1.0)};
    case BP_OP_ASIN: return {dy / sqrt(1.0 - x * x)};
    case BP_OP_ACOS: return {-(dy / sqrt(1.0 - x * x))};
    case BP_OP_ATAN: return {dy / (x * x + 1.0)};
    case BP_OP_SINH: return {dy * node(BP_OP_COSH, {x})};
    case BP_OP_COSH: return {dy * node(BP_OP_SINH, {x})};
    case BP_OP_TANH: return {dy * (1.0 - y * y)};
    case BP_OP_ASINH: return {dy / sqrt(x * x + 1.0)};
    case BP_OP_ACOSH: return {dy / sqrt(x * x - 1.0)};
    case BP_OP_ATANH: return {dy / (1.0 - x * x)};
    case BP_OP_ERF: return {dy * (exp(-(x * x)) * (2 * inv_sqrtpi))};
    case BP_OP_SIGMOID: return {dy * (y * (1.0 - y))};
    case BP_OP_GELU: return {node(BP_OP_GELU_GRAD, {x, dy})};
    case BP_OP_GELU_TANH: return {dy * gelu_tanh_slope(x)};
    case BP_OP_CAST: return {cast(dy, x.element())};
    default: return {};  // SIGN, FLOOR, CEIL and ROUND are flat.
  }
}

/// The share of dy that goes to `winner` in a MAX or MIN. A tie is split evenly.
Value share_of(const Backward& step, Value winner, Value other) {
  return only_where(equal(winner, step.y), where(equal(winner, other), step.dy * 0.5, step.dy));
}

/// In the shape of the output.
Gradients broadcast_gradients(const Backward& step) {
  const Value a = step.x[0];
  const Value b = step.x[1];
  const Value dy = step.dy;
  switch (step.node.op()) {
    case BP_OP_ADD: return {dy, dy};
    case BP_OP_SUB: return {dy, -dy};
    case BP_OP_MUL: return {dy * b, dy * a};
    case BP_OP_DIV: {
      const Value da = dy / b;
      return {da, -(da * step.y)};
    }
    case BP_OP_REM: return {dy, dy * node(BP_OP_ROUND, {(step.y - a) / b})};
    case BP_OP_POW: {
      const Value zero = scalar_like(a, 0);
      return {except_where(equal(b, zero), dy * b * node(BP_OP_POW, {a, b - 1.0})),
              except_where(equal(a, zero), dy * step.y * log(a))};
    }
    case BP_OP_SELECT: return {Value(), only_where(a, dy), except_where(a, dy)};
    default: return {share_of(step, a, b), share_of(step, b, a)};
  }
}

Gradients broadcasting(const Backward& step) {
  Gradients gradients = broadcast_gradients(step);
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i]) gradients[i] = sum_to(gradients[i], step.x[i].shape());
  }
  return gradients;
}

}  // namespace

Rule elementwise_rule(NodeView node) {
  switch (bp_op_class_of(node.op())) {
    case BP_CLASS_UNARY:
    case BP_CLASS_CAST: return unary;
    case BP_CLASS_BINARY:
    case BP_CLASS_SELECT: return broadcasting;
    default: return nullptr;
  }
}

}  // namespace backplane::train
