// The layers of mobile networks: depthwise convolutions, and activations spelt in several nodes.
#include "fusion.hpp"

namespace backplane::testing {
namespace {

using ::testing::Contains;
using ::testing::Not;

Value clamp(Value x, double low, double high) {
  return minimum(maximum(x, scalar_like(x, low)), scalar_like(x, high));
}
Value hard_sigmoid(Value x) { return clamp(x * (1.0 / 6) + 0.5, 0, 1); }

Value grouped(Net& net, Value x, std::int64_t groups, std::int64_t size) {
  const std::int64_t channels = x.shape()[1];
  return conv(x, net.weight({channels, channels / groups, size, size}, 0.3F),
              net.weight({channels}), {{BP_ATTR_GROUPS, groups}, {BP_ATTR_PADS, {size / 2}}});
}

TEST_F(CudaFusion, ADepthwiseConvolutionIsRightForAnyWindow) {
  struct Case {
    std::int64_t channels;
    Shape window, strides, pads, dilations;
  };
  const Case cases[] = {{16, {3, 3}, {1}, {1}, {1}},
                        {72, {3, 3}, {2}, {0, 0, 1, 1}, {1}},
                        {88, {5, 5}, {1}, {2}, {1}},
                        {92, {5, 5}, {2}, {2}, {1}},
                        {96, {7, 7}, {1}, {3}, {1}},
                        {4, {7, 7}, {2}, {9, 0, 1, 8}, {1}},
                        {8, {2, 5}, {3, 1}, {0}, {4, 1}},
                        {8, {3, 3}, {1}, {2}, {2}},
                        {20, {4, 4}, {3}, {1}, {1}},
                        {12, {1, 1}, {1}, {0}, {1}},
                        {260, {3, 9}, {1, 2}, {1, 4, 1, 4}, {1}},
                        {6, {3, 3}, {1}, {1}, {1}}};
  for (const Case& c : cases) {
    SCOPED_TRACE(concat(c.channels, " channels, window ", c.window, ", strides ", c.strides));
    const Steps steps = check([&](Net& net) {
      net.output(conv(net.data({3, c.channels, 14, 19}),
                      net.weight({c.channels, 1, c.window[0], c.window[1]}),
                      {{BP_ATTR_GROUPS, c.channels},
                       {BP_ATTR_STRIDES, c.strides},
                       {BP_ATTR_PADS, c.pads},
                       {BP_ATTR_DILATIONS, c.dilations}}));
    });
    EXPECT_EQ(std::ranges::count(steps, "depthwise"), 1);
  }
}

TEST_F(CudaFusion, ADepthwiseConvolutionTakesOneAxisAResidualAndChangingWeights) {
  check([](Net& net) {
    net.output(relu(conv(net.data({2, 24, 101}), net.data({24, 1, 31}), net.data({24}),
                         {{BP_ATTR_GROUPS, 24}, {BP_ATTR_PADS, {30, 0}}})));
    const Value x = net.convolve(net.data({2, 16, 9, 11}), 40, 1);
    net.output(gelu(grouped(net, x, 40, 3) + x));
  });
}

TEST_F(CudaFusion, AnActivationInSeveralNodesJoinsTheLayerBeforeIt) {
  const std::function<Value(Value)> activations[] = {[](Value x) { return sigmoid(x); },
                                                     [](Value x) { return x * sigmoid(x); },
                                                     [](Value x) { return sigmoid(x * 1.702) * x; },
                                                     [](Value x) { return clamp(x, 0, 6); },
                                                     hard_sigmoid,
                                                     [](Value x) { return x * hard_sigmoid(x); }};
  for (const auto& activation : activations) {
    SCOPED_TRACE(&activation - activations);
    const Steps steps = check([&](Net& net) {
      const Value wide = activation(net.convolve(net.data({2, 16, 13, 11}, 3), 72, 1));
      const Value mixed = activation(grouped(net, wide, 72, 3));
      net.output(net.convolve(mixed, 24, 1));
      net.output(net.linear(activation(net.linear(net.data({5, 64}, 3), 100)), 16));
    });
    if (has_async_mma()) {
      EXPECT_THAT(steps, Not(Contains("elementwise")));
    }
  }
}

TEST_F(CudaFusion, AFormulaThatOnlyResemblesAnActivationIsStillRight) {
  check([](Net& net) {
    const auto layer = [&] { return net.convolve(net.data({2, 16, 7, 7}), 16, 1); };
    const auto finish = [&](Value y) { net.output(net.convolve(y, 8, 1)); };
    finish(log(sigmoid(layer() - 30.0)));
    finish(layer() * sigmoid(layer()));
    const Value twice = layer(), shared = layer(), gated = layer();
    finish(twice * sigmoid(twice) + twice);
    finish(sigmoid(shared));
    finish(shared);
    const Value gate = hard_sigmoid(gated);
    finish(gated * gate);
    finish(gate);
    finish(clamp(layer(), 1, -1));
    finish(sigmoid((layer() + 1.0) * 2.0));
  });
}

TEST_F(CudaFusion, AFusedClampKeepsNan) {
  check([](Net& net) {
    Floats bias(16, 0.5F);
    bias[3] = NAN;
    const Value y = conv(net.data({1, 16, 5, 5}), net.weight({16, 1, 3, 3}), net.weight({16}, bias),
                         {{BP_ATTR_GROUPS, 16}});
    net.output(grouped(net, clamp(y, 0, 6), 16, 1));
  });
}

TEST_F(CudaFusion, AGroupedConvolutionIsRightWithAnEpilogue) {
  for (const std::int64_t groups : {2, 8, 32}) {
    SCOPED_TRACE(groups);
    check([&](Net& net) {
      const Value y = relu(grouped(net, net.data({4, 128, 14, 14}), groups, 3));
      const Value z = grouped(net, y, groups, 1);
      net.output(z * sigmoid(z));
    });
  }
}

}  // namespace
}  // namespace backplane::testing
