#include "train/pass.hpp"

namespace backplane::train {
namespace {

/// The shape in which a vector of channels broadcasts to x.
Shape per_channel(Value x) {
  const Shape shape = x.shape();
  if (shape.size() < 2) {
    fail(BP_INVALID_ARGUMENT, "batch normalization needs a batch and channels, but got ", x.type());
  }
  Shape channels = Shape::filled(shape.size(), 1);
  channels[1] = shape[1];
  return channels;
}

}  // namespace

void check_dropout_ratio(double ratio) {
  if (!(ratio >= 0 && ratio < 1)) {
    fail(BP_INVALID_ARGUMENT, "a dropout ratio must be at least 0 and below 1");
  }
}

Value dropout(Value x, double ratio, Value key, std::int64_t stream) {
  check_dropout_ratio(ratio);
  if (ratio == 0) return x;
  const Value draw =
      node(BP_OP_RANDOM, {key}, {{BP_ATTR_SHAPE, x.shape()}, {BP_ATTR_STREAM, stream}});
  return where(less_than(draw, scalar_like(draw, ratio)), scalar_like(x, 0), x * (1 / (1 - ratio)));
}

Value batch_norm_inference(Value x, const BatchNorm& norm) {
  const Shape channels = per_channel(x);
  const Value centred = cast(x, BP_F32) - reshape(norm.mean, channels);
  const Value gain = cast(norm.scale, BP_F32) / sqrt(norm.variance + norm.epsilon);
  return cast(centred * reshape(gain, channels) + reshape(cast(norm.bias, BP_F32), channels),
              x.element());
}

Value batch_norm_training(Value x, BatchNorm& norm, double momentum) {
  const Shape channels = per_channel(x);
  const double samples = static_cast<double>(x.type().count()) / static_cast<double>(channels[1]);
  if (!(samples > 1)) {
    fail(BP_INVALID_ARGUMENT, "a batch norm in training needs more than one value for each ",
         "channel, but got ", x.type(), "; use a larger batch, or freeze its running mean");
  }
  const Value y =
      node(BP_OP_BATCH_NORM, {cast(x, BP_F32), cast(norm.scale, BP_F32), cast(norm.bias, BP_F32)},
           {{BP_ATTR_EPSILON, norm.epsilon}});
  const double unbiased = samples / (samples - 1);
  norm.mean = norm.mean * (1 - momentum) + y.sibling(1) * momentum;
  norm.variance = norm.variance * (1 - momentum) + y.sibling(2) * (momentum * unbiased);
  return cast(y, x.element());
}

}  // namespace backplane::train
