// The common operators by name. backplane::node adds any other; <backplane/abi/ops.h> defines all.
#pragma once

#include <backplane/host/graph.hpp>

namespace backplane {

/// A scalar with the element type, and in the graph, of `like`.
inline Value scalar_like(Value like, double value) {
  return detail::add_node(
      like.graph(), BP_OP_FILL, {},
      {{BP_ATTR_ELEMENT, like.element()}, {BP_ATTR_SHAPE, Ints()}, {BP_ATTR_VALUE, value}});
}

inline Value operator-(Value x) { return node(BP_OP_NEG, {x}); }
inline Value operator+(Value a, Value b) { return node(BP_OP_ADD, {a, b}); }
inline Value operator-(Value a, Value b) { return node(BP_OP_SUB, {a, b}); }
inline Value operator*(Value a, Value b) { return node(BP_OP_MUL, {a, b}); }
inline Value operator/(Value a, Value b) { return node(BP_OP_DIV, {a, b}); }
inline Value operator+(Value a, double b) { return a + scalar_like(a, b); }
inline Value operator-(Value a, double b) { return a - scalar_like(a, b); }
inline Value operator*(Value a, double b) { return a * scalar_like(a, b); }
inline Value operator/(Value a, double b) { return a / scalar_like(a, b); }
inline Value operator+(double a, Value b) { return scalar_like(b, a) + b; }
inline Value operator-(double a, Value b) { return scalar_like(b, a) - b; }
inline Value operator*(double a, Value b) { return scalar_like(b, a) * b; }
inline Value operator/(double a, Value b) { return scalar_like(b, a) / b; }

inline Value relu(Value x) { return node(BP_OP_RELU, {x}); }
inline Value gelu(Value x) { return node(BP_OP_GELU, {x}); }
inline Value sigmoid(Value x) { return node(BP_OP_SIGMOID, {x}); }
inline Value tanh(Value x) { return node(BP_OP_TANH, {x}); }
inline Value exp(Value x) { return node(BP_OP_EXP, {x}); }
inline Value log(Value x) { return node(BP_OP_LOG, {x}); }
inline Value sqrt(Value x) { return node(BP_OP_SQRT, {x}); }
inline Value maximum(Value a, Value b) { return node(BP_OP_MAX, {a, b}); }
inline Value minimum(Value a, Value b) { return node(BP_OP_MIN, {a, b}); }
inline Value equal(Value a, Value b) { return node(BP_OP_EQUAL, {a, b}); }
inline Value less_than(Value a, Value b) { return node(BP_OP_LESS, {a, b}); }
inline Value where(Value condition, Value a, Value b) {
  return node(BP_OP_SELECT, {condition, a, b});
}

/// These three add no node if it would change nothing.
inline Value cast(Value x, bp_element element) {
  return x.element() == element ? x : node(BP_OP_CAST, {x}, {{BP_ATTR_ELEMENT, element}});
}
inline Value reshape(Value x, const Shape& shape) {
  return x.shape() == shape ? x : node(BP_OP_RESHAPE, {x}, {{BP_ATTR_SHAPE, shape}});
}
inline Value broadcast(Value x, const Shape& shape) {
  return x.shape() == shape ? x : node(BP_OP_BROADCAST, {x}, {{BP_ATTR_SHAPE, shape}});
}

inline Value transpose(Value x, Ints axes) {
  return node(BP_OP_TRANSPOSE, {x}, {{BP_ATTR_AXES, axes}});
}
inline Value slice(Value x, Ints starts, Ints shape, Ints strides = {1}) {
  return node(BP_OP_SLICE, {x},
              {{BP_ATTR_STARTS, starts}, {BP_ATTR_SHAPE, shape}, {BP_ATTR_STRIDES, strides}});
}
inline Value concatenate(Values parts, std::int64_t axis) {
  return node(BP_OP_CONCAT, parts, {{BP_ATTR_AXIS, axis}});
}
inline Value gather(Value x, Value indices, std::int64_t axis = 0) {
  return node(BP_OP_GATHER, {x, indices}, {{BP_ATTR_AXIS, axis}});
}

/// Reduced axes stay, with extent 1.
inline Value sum(Value x, Ints axes) { return node(BP_OP_REDUCE_SUM, {x}, {{BP_ATTR_AXES, axes}}); }
inline Value mean(Value x, Ints axes) {
  return node(BP_OP_REDUCE_MEAN, {x}, {{BP_ATTR_AXES, axes}});
}
inline Value softmax(Value x, std::int64_t axis = -1) {
  return node(BP_OP_SOFTMAX, {x}, {{BP_ATTR_AXIS, axis}});
}
inline Value log_softmax(Value x, std::int64_t axis = -1) {
  return node(BP_OP_LOG_SOFTMAX, {x}, {{BP_ATTR_AXIS, axis}});
}

inline Value matmul(Value a, Value b, bool transpose_a = false, bool transpose_b = false) {
  return node(BP_OP_MATMUL, {a, b},
              {{BP_ATTR_TRANSPOSE_A, transpose_a}, {BP_ATTR_TRANSPOSE_B, transpose_b}});
}
inline Value conv(Value x, Value weight, Settings settings = {}) {
  return node(BP_OP_CONV, {x, weight}, settings);
}
inline Value conv(Value x, Value weight, Value bias, Settings settings = {}) {
  return node(BP_OP_CONV, {x, weight, bias}, settings);
}

}  // namespace backplane
