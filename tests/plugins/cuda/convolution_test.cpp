// Convolutions and products that are large enough for the kernels of whole networks.
#include "fusion.hpp"

namespace backplane::testing {
namespace {

using ::testing::Contains;
using ::testing::Not;
using ::testing::StartsWith;

const std::vector<bp_precision> on_tensor_cores{BP_PRECISION_TF32, BP_PRECISION_BF16,
                                                BP_PRECISION_F16};

struct Convolved {
  Shape x, w;
  Shape strides = {1}, pads = {0}, dilations = {1};

  Value of(Net& net, Value input) const {
    const float scale = std::sqrt(static_cast<float>(w[0]) / static_cast<float>(product(w)));
    return conv(input, net.weight(w, scale), net.weight({w[0]}),
                {{BP_ATTR_STRIDES, strides},
                 {BP_ATTR_PADS, pads},
                 {BP_ATTR_DILATIONS, dilations},
                 {BP_ATTR_GROUPS, x[1] / w[1]}});
  }
  /// Once as an output, which a kernel may write itself, and once as an inner tensor.
  void add_to(Net& net) const {
    const Value input = net.data(x);
    net.output(of(net, input));
    const Value y = of(net, input);
    Shape axes{0};
    for (std::size_t axis = 2; axis < x.size(); ++axis) axes.push_back(std::int64_t(axis));
    axes.push_back(1);
    net.output(transpose(y * sigmoid(y), axes));
  }
};

Value inner_layer(Net& net, const Shape& shape) {
  return net.convolve(net.data(shape), shape[1], 1);
}

TEST_F(CudaFusion, LargeConvolutionsAreRightForAnyWindow) {
  for (const Convolved& c : {
           Convolved{{9, 72, 37, 41}, {200, 72, 3, 3}, {1}, {1}},
           Convolved{{7, 128, 57, 58}, {256, 128, 3, 2}, {2, 1}, {1, 0, 2, 1}},
           Convolved{{3, 64, 70, 65}, {136, 64, 3, 3}, {1}, {12, 5, 12, 5}, {12, 5}},
           Convolved{{11, 264, 56, 56}, {72, 264, 1, 1}, {2}},
           Convolved{{13, 24, 61, 61}, {144, 24, 1, 1}},
           Convolved{{3, 96, 5001}, {128, 96, 3}, {1}, {300, 300}, {300}},
           Convolved{{2, 64, 9, 30, 33}, {96, 64, 3, 2, 3}, {1, 2, 1}, {1, 0, 1, 1, 1, 0}},
           Convolved{{4, 45, 80, 80}, {83, 45, 3, 3}, {1}, {1}},
           Convolved{{2, 32, 250, 260}, {3, 32, 9, 9}},
           Convolved{{5, 3, 224, 224}, {64, 3, 7, 7}, {2}, {3}},
           Convolved{{2, 88, 130, 131}, {32, 88, 3, 3}, {1}, {1}},
           Convolved{{2, 32, 50001}, {32, 32, 11}, {1}, {25, 25}, {5}},
       }) {
    SCOPED_TRACE(concat(c.x, " with ", c.w));
    check([&](Net& net) { c.add_to(net); }, {}, on_tensor_cores);
  }
}

TEST_F(CudaFusion, GroupedConvolutionsAreRightForAnyWidth) {
  for (const Convolved& c : {
           Convolved{{5, 40, 19, 23}, {40, 4, 3, 3}, {1}, {1}},
           Convolved{{3, 72, 28, 28}, {72, 8, 3, 3}, {2}, {1}},
           Convolved{{7, 48, 14, 14}, {48, 16, 3, 3}, {1}, {2}, {2}},
           Convolved{{13, 120, 7, 7}, {120, 24, 3, 3}, {1}, {1}},
           Convolved{{2, 112, 33, 70}, {80, 56, 3, 5}, {1, 2}, {1, 2, 0, 1}},
           Convolved{{2, 96, 300}, {96, 48, 64}, {1}, {32, 31}},
           Convolved{{3, 58, 20, 21}, {58, 1, 3, 3}, {1}, {1}},
           Convolved{{2, 16, 200}, {16, 1, 31}, {1}, {15, 15}},
           Convolved{
               {2, 12, 9, 11, 13}, {12, 1, 3, 3, 4}, {2, 1, 2}, {1, 1, 1, 0, 1, 2}, {2, 1, 1}},
       }) {
    SCOPED_TRACE(concat(c.x, " with ", c.w));
    const Steps steps = check([&](Net& net) { c.add_to(net); }, {}, on_tensor_cores);
    if (has_async_mma()) {
      EXPECT_THAT(steps, Not(Contains(StartsWith("cudnn"))));
    }
  }
}

TEST_F(CudaFusion, ANanStaysInItsGroup) {
  for (const std::int64_t width : {4, 8, 16}) {
    check(
        [&](Net& net) {
          const Convolved c{{1, 64, 12, 12}, {64, width, 3, 3}, {1}, {1}};
          Floats x(static_cast<std::size_t>(product(c.x)), 0.5F);
          x[21 * 144 + 30] = NAN;
          net.output(c.of(net, net.data(c.x, x)));
        },
        {}, {BP_PRECISION_F16});
  }
}

TEST_F(CudaFusion, DenseBlocksWriteIntoTheirConcatenationAndNormalizeAsTheyRead) {
  for (const std::int64_t batch : {1, 40}) {
    check(
        [&](Net& net) {
          std::vector<Value> parts{inner_layer(net, {batch, 64, 28, 28})};
          for (int layer = 0; layer < 3; ++layer) {
            const Value x = layer == 0 ? parts[0] : concatenate(parts, 1);
            const Shape channels{x.shape()[1], 1, 1};
            const Value normal =
                (x - net.weight(channels)) * net.weight(channels) + net.weight(channels);
            parts.push_back(net.convolve(relu(net.convolve(relu(normal), 128, 1)), 32, 3, 1, 1));
          }
          net.output(net.convolve(concatenate(parts, 1), 8, 1));
        },
        {}, on_tensor_cores);
  }
}

TEST_F(CudaFusion, AGateOfEachImageAndALateResidualJoinTheirConvolutions) {
  for (const Shape& shape : {Shape{2, 40, 9, 9}, Shape{300, 200, 7, 7}, Shape{4, 32, 150, 150}}) {
    check(
        [&](Net& net) {
          const Value x = inner_layer(net, shape);
          const Value gated = net.convolve(x * sigmoid(mean(x, {2, 3})), shape[1], 1);
          const Value y = net.convolve(maximum(gated, gated * 0.1), shape[1], 3, 1, 1);
          const Value joined = maximum(y, y * 0.2) * 0.5 + gated;
          net.output(net.convolve(tanh(net.convolve(joined, shape[1], 1)) * x, 8, 1));
        },
        {}, on_tensor_cores);
  }
}

TEST_F(CudaFusion, GatedLayersAreRightAsOneProductOrAsTwo) {
  for (const std::int64_t rows : {32, 3001}) {
    check(
        [&](Net& net) {
          const Value x = net.data({rows, 520});
          const Value gate = net.linear(x, 1368), both = net.linear(net.data({rows, 128}), 2 * 456);
          net.output(net.linear(gate * sigmoid(gate) * net.linear(x, 1368), 64));
          net.output(net.linear(
              slice(both, {0, 0}, {rows, 456}) * gelu(slice(both, {0, 456}, {rows, 456})), 64));
          net.output(net.linear(net.data({rows, 64}), 5003));
        },
        {}, on_tensor_cores);
  }
}

TEST_F(CudaFusion, AFloat32ConvolutionThatCudnnSuggestsBadlyIsStillRight) {
  const Convolved c{{2, 128, 8000}, {128, 128, 3}, {1}, {256, 256}, {256}};
  check([&](Net& net) { c.add_to(net); }, {}, {BP_PRECISION_F32});
}

TEST_F(CudaFusion, APixelShuffleBetweenConvolutionsTakesAnyFactor) {
  for (const auto& [down, across] : {std::pair(1, 2), {2, 2}, {3, 3}, {4, 4}, {2, 3}}) {
    check(
        [&, rows = down, columns = across](Net& net) {
          const Value wide =
              net.convolve(net.data({2, 8, 29, 37}), std::int64_t{24} * rows * columns, 1);
          const Value spread =
              transpose(reshape(wide, {2, 24, rows, columns, 29, 37}), {0, 1, 4, 2, 5, 3});
          net.output(net.convolve(
              reshape(spread, {2, 24, std::int64_t{29} * rows, std::int64_t{37} * columns}), 8, 3));
        },
        {}, {BP_PRECISION_F16});
  }
}

}  // namespace
}  // namespace backplane::testing
