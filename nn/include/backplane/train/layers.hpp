// The common layers. Each takes the size of its input from the input itself. The names, shapes and
// starting distributions of their weights are PyTorch's.
#pragma once

#include <backplane/host/operators.hpp>
#include <backplane/train/network.hpp>
#include <cmath>
#include <vector>

namespace backplane::detail {

inline Shape shape_of(Value x, std::size_t least_rank, const char* layer) {
  if (x.shape().size() < least_rank) {
    fail(BP_INVALID_ARGUMENT, layer, " needs ", least_rank, " or more axes, but got ", x.type());
  }
  return x.shape();
}

inline double bound_for(std::int64_t fan_in) { return 1 / std::sqrt(static_cast<double>(fan_in)); }

inline Layer pool(bp_op op, std::int64_t window, std::int64_t stride, std::int64_t padding) {
  return [=](Value x) {
    std::vector<Setting> settings{
        {BP_ATTR_WINDOW, Shape::filled(shape_of(x, 3, "pooling").size() - 2, window)},
        {BP_ATTR_STRIDES, stride == 0 ? window : stride},
        {BP_ATTR_PADS, padding}};
    if (op == BP_OP_AVG_POOL) settings.emplace_back(BP_ATTR_COUNT_PADS, 1);
    return node(op, {x}, settings);
  };
}

}  // namespace backplane::detail

namespace backplane::layers {

using backplane::gelu;
using backplane::Layer;
using backplane::relu;

/// Each layer's scope is its position.
inline Layer sequential(std::vector<Layer> parts) {
  return [parts = std::move(parts)](const Scope& at, Value x) {
    for (std::size_t i = 0; i < parts.size(); ++i) x = parts[i](at / i, x);
    return x;
  };
}

/// Along the last axis.
inline Layer linear(std::int64_t features, bool bias = true) {
  return [=](const Scope& at, Value x) {
    const std::int64_t width = detail::shape_of(x, 2, "linear").back();
    const double bound = detail::bound_for(width);
    const Value weight = at.weight("weight", {features, width}, BP_INIT_UNIFORM, bound);
    const Value y = matmul(x, weight, false, true);
    return bias ? y + at.weight("bias", {features}, BP_INIT_UNIFORM, bound) : y;
  };
}

struct ConvOptions {
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

/// Over as many spatial axes as the input has, after the batch and the channels.
inline Layer convolution(std::int64_t channels, std::int64_t window, ConvOptions options = {}) {
  if (options.groups < 1) fail(BP_INVALID_ARGUMENT, "a convolution needs one or more groups");
  return [=](const Scope& at, Value x) {
    const Shape input = detail::shape_of(x, 3, "a convolution");
    Shape shape = Shape::filled(input.size(), window);
    shape[0] = channels;
    shape[1] = input[1] / options.groups;
    const double bound = detail::bound_for(product(Ints(shape).subspan(1)));
    std::vector<Value> inputs{x, at.weight("weight", shape, BP_INIT_UNIFORM, bound)};
    if (options.bias) inputs.push_back(at.weight("bias", {channels}, BP_INIT_UNIFORM, bound));
    return node(BP_OP_CONV, inputs,
                {{BP_ATTR_STRIDES, options.stride},
                 {BP_ATTR_PADS, options.padding},
                 {BP_ATTR_DILATIONS, options.dilation},
                 {BP_ATTR_GROUPS, options.groups}});
  };
}

/// A stride of 0 means the window's size. The average counts the padding as zeros.
inline Layer max_pool(std::int64_t window, std::int64_t stride = 0, std::int64_t padding = 0) {
  return detail::pool(BP_OP_MAX_POOL, window, stride, padding);
}
inline Layer average_pool(std::int64_t window, std::int64_t stride = 0, std::int64_t padding = 0) {
  return detail::pool(BP_OP_AVG_POOL, window, stride, padding);
}

/// Joins all axes after the batch.
inline Value flatten(Value x) {
  const Shape shape = detail::shape_of(x, 1, "flatten");
  return reshape(x, {shape[0], product(Ints(shape).subspan(1))});
}

/// The mean over all axes after the batch and the channels, which leaves [batch, channels].
inline Value global_average_pool(Value x) {
  const Shape shape = detail::shape_of(x, 2, "global_average_pool");
  Shape axes;
  for (std::size_t axis = 2; axis < shape.size(); ++axis) {
    axes.push_back(static_cast<std::int64_t>(axis));
  }
  return axes.empty() ? x : reshape(mean(x, axes), {shape[0], shape[1]});
}

inline Layer dropout(double ratio) {
  return [=](const Scope& at, Value x) { return at.dropout(x, ratio); };
}

inline Layer batch_norm(double momentum = 0.1, double epsilon = 1e-5) {
  return [=](const Scope& at, Value x) { return at.batch_norm(x, momentum, epsilon); };
}

/// Over the last axis.
inline Layer layer_norm(double epsilon = 1e-5) {
  return [=](const Scope& at, Value x) {
    const std::int64_t width = detail::shape_of(x, 1, "layer_norm").back();
    const Value scale = at.weight("weight", {width}, BP_INIT_CONSTANT, 1);
    const Value bias = at.weight("bias", {width}, BP_INIT_CONSTANT, 0);
    return node(BP_OP_LAYER_NORM, {x, scale, bias}, {{BP_ATTR_EPSILON, epsilon}});
  };
}

/// Turns each int32 or int64 index into a vector.
inline Layer embedding(std::int64_t count, std::int64_t width) {
  return [=](const Scope& at, Value indices) {
    return gather(at.weight("weight", {count, width}, BP_INIT_NORMAL, 1), indices);
  };
}

/// On [batch, tokens, width], with the linear layers "qkv" and "out".
inline Layer self_attention(std::int64_t heads, bool causal = false) {
  return [=](const Scope& at, Value x) {
    const Shape shape = x.shape();
    if (shape.size() != 3 || heads < 1 || shape[2] % heads != 0) {
      fail(BP_INVALID_ARGUMENT, "self_attention needs [batch, tokens, a multiple of its ", heads,
           " heads], but got ", x.type());
    }
    const Value packed = linear(3 * shape[2])(at / "qkv", x);
    const auto part = [&](std::int64_t index) {
      const Value own = slice(packed, {0, 0, index * shape[2]}, shape);
      return transpose(reshape(own, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
    };
    const Value mixed =
        node(BP_OP_ATTENTION, {part(0), part(1), part(2)}, {{BP_ATTR_CAUSAL, causal}});
    return linear(shape[2])(at / "out", reshape(transpose(mixed, {0, 2, 1, 3}), shape));
  };
}

/// Over the last axis.
inline Value log_probabilities(Value logits) { return log_softmax(logits); }

}  // namespace backplane::layers
