// The kernels of training, at sizes that take many blocks, and with the nodes that they take over.
#include "fusion.hpp"

namespace backplane::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;

using CudaTraining = CudaFusion;

void output_all(Net& net, Value first, std::uint32_t count) {
  for (std::uint32_t i = 0; i < count; ++i) net.output(first.sibling(i));
}

TEST_F(CudaTraining, ABatchNormTakesAResidualAndAReluAlong) {
  for (const Shape& shape : {Shape{5, 72, 67, 31}, Shape{3, 8, 9, 9}, Shape{2, 1032, 3, 5}}) {
    SCOPED_TRACE(concat(shape));
    const Steps steps = check([&](Net& net) {
      const Value x = net.data({shape[0], 16, shape[2], shape[3]});
      const Value skipped = net.convolve(x, shape[1], 1),
                  mixed = net.convolve(x, shape[1], 3, 1, 1);
      const Value y = node(BP_OP_BATCH_NORM, {mixed, net.data({shape[1]}), net.data({shape[1]})});
      net.output(net.convolve(relu(y + skipped), 8, 1));
      net.output(y.sibling(1));
      net.output(y.sibling(2));
    });
    EXPECT_THAT(steps, Contains("batch_norm"));
    EXPECT_THAT(steps, ::testing::Not(Contains("elementwise")));
  }
}

TEST_F(CudaTraining, ABatchNormsGradientSumsOverAllItsParts) {
  for (const Shape& shape : {Shape{9, 64, 57, 33}, Shape{700, 24}, Shape{4, 136, 5}}) {
    SCOPED_TRACE(concat(shape));
    const Steps steps = check([&](Net& net) {
      const Value x = net.data(shape) + 3.0, scale = net.data({shape[1]});
      const Value y = node(BP_OP_BATCH_NORM, {x, scale, scale});
      output_all(
          net, node(BP_OP_BATCH_NORM_GRAD, {x, net.data(shape), scale, y.sibling(1), y.sibling(2)}),
          3);
    });
    EXPECT_THAT(steps, Contains("batch_norm_gradient"));
  }
}

TEST_F(CudaTraining, ANormsGradientTakesTheResidualStreamAlong) {
  for (const Shape& shape : {Shape{3, 1501, 136}, Shape{2300, 512}, Shape{77, 1000},
                             Shape{301, 1032}, Shape{9, 4096}, Shape{140, 8192}}) {
    for (const bp_op op : {BP_OP_LAYER_NORM_GRAD, BP_OP_RMS_NORM_GRAD}) {
      SCOPED_TRACE(concat(shape, ' ', bp_op_name(op)));
      const Steps steps = check(
          [&](Net& net) {
            const Value dx = node(op, {net.data(shape), net.data(shape), net.data({shape.back()})});
            net.output(dx + net.data(shape));
            net.output(dx.sibling(1));
            if (op == BP_OP_LAYER_NORM_GRAD) net.output(dx.sibling(2));
          },
          {}, {BP_PRECISION_F32});
      EXPECT_THAT(steps, ElementsAre("norm_gradient"));
    }
  }
}

TEST_F(CudaTraining, GelusGradientFollowsAndFeedsProducts) {
  const Steps steps = check([](Net& net) {
    const Value x = net.data({301, 32}, 2);
    net.output(net.linear(node(BP_OP_GELU_GRAD, {net.linear(x, 72), net.linear(x, 72)}), 8));
  });
  EXPECT_THAT(steps, Contains("gelu_gradient"));
}

TEST_F(CudaTraining, AttentionsGradientsAreRightAcrossTiles) {
  struct Case {
    std::int64_t queries, keys, size;
    bool causal, masked;
  };
  for (const Case c : {Case{256, 256, 64, false, false}, Case{197, 197, 40, true, false},
                       Case{70, 333, 128, true, true}, Case{300, 45, 80, false, true},
                       Case{150, 65, 64, true, true}}) {
    SCOPED_TRACE(concat(c.queries, " by ", c.keys, " of ", c.size));
    const Steps steps = check([&](Net& net) {
      const auto heads = [&](std::int64_t tokens) {
        return transpose(net.data({2, tokens, 3, c.size}), {0, 2, 1, 3});
      };
      std::vector<Value> x{heads(c.queries), heads(c.keys), heads(c.keys)};
      if (c.masked) x.push_back(net.data({2, 1, c.queries, c.keys}));
      const Value y = node(BP_OP_ATTENTION, x, {{BP_ATTR_CAUSAL, c.causal}});
      x.insert(x.begin() + 3, {y, heads(c.queries)});
      output_all(net, node(BP_OP_ATTENTION_GRAD, x, {{BP_ATTR_CAUSAL, c.causal}}), 3);
    });
    EXPECT_THAT(steps, Contains("attention_gradient"));
  }
}

TEST_F(CudaTraining, OverlappingPoolsGiveEachGradientToTheFirstMaximum) {
  check(
      [](Net& net) {
        // Many values tie at zero.
        const Value x = relu(net.convolve(net.data({3, 8, 37, 41}), 24, 1));
        net.output(node(BP_OP_MAX_POOL_GRAD, {x, net.data({3, 24, 19, 21})},
                        {{BP_ATTR_WINDOW, {3, 3}}, {BP_ATTR_STRIDES, {2}}, {BP_ATTR_PADS, {1}}}));
      },
      {}, {BP_PRECISION_F32});
}

}  // namespace
}  // namespace backplane::testing
