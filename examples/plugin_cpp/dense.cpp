// A plugin made with the C++ kit. It runs a network's dense layers in float32, and leaves every
// other node to the next CPU plugin.
#include <algorithm>
#include <backplane/kit/kernel_plugin.hpp>

namespace {

using backplane::NodeView;
using backplane::Shape;
using backplane::kit::Kernel;
using backplane::kit::KernelCall;

void relu(const KernelCall& call) {
  const float* x = call.input<float>(0);
  // Written this way round, NaN stays NaN.
  std::transform(x, x + call.node().output_type().count(), call.output<float>(),
                 [](float value) { return value < 0 ? 0 : value; });
}

/// The second operand must be like a bias: it has the last axes of the first.
const char* decline_add(const NodeView& node) {
  const Shape a = node.input_type(0).shape, b = node.input_type(1).shape;
  const bool repeats = b.size() <= a.size() && std::equal(b.begin(), b.end(), a.end() - b.size());
  return repeats ? nullptr : "the second operand must have the last axes of the first";
}

void add(const KernelCall& call) {
  const float *a = call.input<float>(0), *b = call.input<float>(1);
  float* y = call.output<float>();
  const std::int64_t count = call.node().output_type().count();
  const std::int64_t width = call.node().input_type(1).count();
  for (std::int64_t row = 0; row < count; row += width) {
    for (std::int64_t i = 0; i < width; ++i) y[row + i] = a[row + i] + b[i];
  }
}

const char* decline_matmul(const NodeView& node) {
  if (node.flag(BP_ATTR_TRANSPOSE_A)) return "the left side must not be transposed";
  return node.input_type(1).rank() == 2 ? nullptr : "the right side must be one matrix";
}

void matmul(const KernelCall& call) {
  const NodeView& node = call.node();
  const float *a = call.input<float>(0), *b = call.input<float>(1);
  float* y = call.output<float>();
  const std::int64_t depth = node.input_type(0).shape.back();
  const std::int64_t width = node.output_type().shape.back();
  const bool transposed = node.flag(BP_ATTR_TRANSPOSE_B);
  const std::int64_t down = transposed ? 1 : width, across = transposed ? depth : 1;

  call.parallel_for(node.output_type().count() / width, [=](std::int64_t row) {
    for (std::int64_t column = 0; column < width; ++column) {
      float sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        sum += a[row * depth + k] * b[k * down + column * across];
      }
      y[row * width + column] = sum;
    }
  });
}

constexpr Kernel kernels[] = {
    {BP_OP_RELU, BP_F32, relu},
    {BP_OP_ADD, BP_F32, add, decline_add},
    {BP_OP_MATMUL, BP_F32, matmul, decline_matmul},
};

}  // namespace

BP_DEFINE_PLUGIN { return backplane::kit::kernel_plugin<kernels>(); }
