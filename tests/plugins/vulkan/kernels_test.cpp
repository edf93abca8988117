// The paths that only large shapes or whole layers take, which the conformance kit's cases are too
// small for. Each is compared with the CPU's float32 result.
#include <gmock/gmock.h>

#include "plugins/cuda/decoder_layer.hpp"
#include "plugins/vulkan/picture_layers.hpp"

namespace backplane::testing {
namespace {

class VulkanKernels : public ::testing::Test {
 protected:
  void SetUp() override {
    if (runtime_.devices("vulkan").empty()) GTEST_SKIP() << "needs a GPU, or lavapipe";
    gpu = runtime_.open("vulkan");
    // Tiles grow, and sums are no longer split, when there are enough of them for every core.
    scale = std::string_view(gpu.info().name).starts_with("llvmpipe") ? 1 : 6;
  }

  void check(const Recipe& recipe,
             Span<const bp_precision> precisions = {BP_PRECISION_F32, BP_PRECISION_F16}) const {
    Net exact;
    recipe(exact);
    const std::vector<Floats> expected = exact.run(runtime_.open("cpu"), 1).runs[0];
    for (const bp_precision precision : precisions) {
      Net net(precision);
      recipe(net);
      const std::vector<Floats> found = net.run(gpu, 1).runs[0];
      for (std::size_t output = 0; output < expected.size(); ++output) {
        // The largest error counts, since one wrong tile would hardly move an average.
        double squares = 0, worst = 0;
        for (std::size_t i = 0; i < expected[output].size(); ++i) {
          const double error = std::abs(double{found[output][i]} - expected[output][i]);
          squares += std::pow(expected[output][i], 2);
          worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
        }
        const double typical = std::sqrt(squares / static_cast<double>(expected[output].size()));
        EXPECT_LE(worst, typical * (precision == BP_PRECISION_F16 ? 2e-2 : 1e-4))
            << "output " << output << " at precision " << precision;
      }
    }
  }

  Device gpu;
  std::int64_t scale = 1;

 private:
  Runtime runtime_{{.skip_trials = true}};
};

TEST_F(VulkanKernels, LargeProductsAreRightInEveryOrientation) {
  check([&](Net& net) {
    const std::int64_t m = 384 * scale + 8, n = 384 * scale - 8, k = 72;
    net.output(gelu(net.linear(net.data({m, k}), n)));
    net.output(matmul(net.data({k, m}), net.data({k, n}), true));
    net.output(matmul(net.data({m + 1, k - 3}), net.data({k - 3, n + 1})));
  });
}

TEST_F(VulkanKernels, VeryLongSumsAreSplit) {
  check([](Net& net) {
    net.output(relu(net.linear(net.data({9, 40000}), 12)));
    net.output(mean(net.data({3, 1'200'000}) + 1.0, {1}));
    net.output(sum(net.data({70000, 5}), {0}));
    net.output(node(BP_OP_CUMSUM, {net.data({200'000})}));
  });
}

TEST_F(VulkanKernels, ResidualBlocksAndDepthwiseLayers) {
  check([&](Net& net) {
    residual_block(net, scale * scale, 21);
    const Value x = relu(net.convolve(net.data({scale, 3, 30, 30}), 24, 7, 2, 3));
    const Value mixed =
        conv(x, net.weight({24, 1, 5, 5}, 0.2F), {{BP_ATTR_PADS, {2}}, {BP_ATTR_GROUPS, 24}}) + x;
    net.output(
        net.convolve(concatenate({mixed * sigmoid(mixed), relu(net.convolve(x, 16, 1))}, 1), 8, 3));
  });
}

TEST_F(VulkanKernels, TapsThatShareATileStayWithinTheirRows) {
  check([&](Net& net) { unstrided_windows(net, scale); }, {BP_PRECISION_F16});
}

TEST_F(VulkanKernels, SlidingWindowsMeetEveryEdge) {
  check([&](Net& net) {
    const Value x = relu(net.convolve(net.data({2 * scale, 8, 39, 29}), 96, 1));
    for (const std::int64_t group : {1, 4, 8}) {
      net.output(conv(x, net.weight({96, group, 3, 3}, 0.2F), net.weight({96}),
                      {{BP_ATTR_PADS, {1, 2, 1, 0}},
                       {BP_ATTR_GROUPS, 96 / group},
                       {BP_ATTR_STRIDES, {group == 4 ? 2 : 1}}}));
    }
    const Value odd = net.convolve(x, 35, 1);
    net.output(node(BP_OP_AVG_POOL, {odd}, {{BP_ATTR_WINDOW, {3, 3}}, {BP_ATTR_PADS, {1}}}));
    const Value pooled =
        node(BP_OP_MAX_POOL, {x - 1.0},
             {{BP_ATTR_WINDOW, {3, 3}}, {BP_ATTR_PADS, {1}}, {BP_ATTR_STRIDES, {2}}});
    net.output(mean(pooled, {2, 3}));
  });
}

TEST_F(VulkanKernels, GroupNormsKeepTheirDigitsBesideALargeMean) {
  check([&](Net& net) {
    const Value x = net.convolve(net.data({2, 8, 31 * scale, 33}), 40, 1);
    net.output(normalized_groups(net, x, 4));
    net.output(normalized_groups(net, x, 40));
  });
  check(
      [](Net& net) {
        const Value x = transpose(net.data({1, 50, 30, 12}) + 100.0, {0, 3, 1, 2});
        net.output(normalized_groups(net, x, 2));
      },
      {BP_PRECISION_F32});
}

TEST_F(VulkanKernels, DenseBlocksAndEveryWayOfUpsampling) {
  check([](Net& net) { dense_block(net); });
  check([](Net& net) { upsampling(net); });
}

TEST_F(VulkanKernels, AttentionFollowsScoresThatKeepRising) {
  check(
      [](Net& net) {
        constexpr std::int64_t keys = 200, depth = 20;
        Floats ramp(keys);
        for (std::size_t i = 0; i < ramp.size(); ++i) ramp[i] = 0.25F * static_cast<float>(i);
        const Value q = net.data({1, 2, 70, depth}), k = net.data({1, 2, keys, depth});
        net.output(node(BP_OP_ATTENTION,
                        {q, k, net.data({1, 2, keys, depth}), net.weight({1, 1, 1, keys}, ramp)}));
        net.output(
            node(BP_OP_ATTENTION, {q, k, net.data({1, 2, keys, 168})}, {{BP_ATTR_CAUSAL, 1}}));
      },
      {BP_PRECISION_F16});
}

TEST_F(VulkanKernels, AnEncoderLayer) {
  check([&](Net& net) { encoder_layer(net, scale * scale, 150); });
}

TEST_F(VulkanKernels, ADecoderLayerOnOneTokenAndOnAPrompt) {
  check([](Net& net) { DecoderLayer{.rows = 1, .capacity = 2048}.add_to(net); });
  check([](Net& net) { DecoderLayer{.rows = 3, .bits = 4, .has_zeros = true}.add_to(net); },
        {BP_PRECISION_F16});
  check([](Net& net) { DecoderLayer{.rows = 2, .tokens = 40, .bits = 4}.add_to(net); },
        {BP_PRECISION_F16});
}

TEST_F(VulkanKernels, TheBestOfAVocabularyAreFoundInOrder) {
  check(
      [](Net& net) {
        const Value scores = net.data({2, 50000});
        for (const int count : {1, 5, 40}) {
          const Value best = node(BP_OP_TOP_K, {scores}, {{BP_ATTR_COUNT, count}});
          net.output(best);
          net.output(cast(best.sibling(1), BP_F32));
        }
      },
      {BP_PRECISION_F32});
}

TEST_F(VulkanKernels, AChainWithLongFunctionsInItIsCutThere) {
  check(
      [](Net& net) {
        const Value x = net.data({64, 36}), y = net.data({36});
        const Value wave = node(BP_OP_SIN, {x * y + 1.0});
        net.output(log(wave * wave + 2.0) * wave - node(BP_OP_POW, {x, scalar_like(x, 2)}));
      },
      {BP_PRECISION_F32});
}

// It is past the 128 MiB that one storage binding is sure to reach, and past 65535 workgroups.
TEST_F(VulkanKernels, ATensorMayBeLargerThanOneBindingAndOneDispatch) {
  constexpr std::int64_t count = 17'000'001;
  Graph graph;
  graph.output(node(BP_OP_GATHER, {-graph.input({BP_I64, {count}}), graph.input({BP_I64, {2}})}));
  std::vector<std::int64_t> values(count);
  values[7] = 5;
  values.back() = 9;
  const Queue queue = gpu.create_queue();
  const Buffer x = gpu.allocate(8 * count), indices = gpu.allocate(16), y = gpu.allocate(16);
  queue.write(x, values);
  queue.write(indices, std::vector<std::int64_t>{7, -1});
  queue.prepare(graph).run({x, indices}, {y});
  EXPECT_THAT(queue.read<std::int64_t>(y), ::testing::ElementsAre(-5, -9));
}

TEST_F(VulkanKernels, BuffersThatComeAndGoNeverOverlap) {
  const Queue queue = gpu.create_queue();
  std::minstd_rand random;
  std::vector<std::pair<Buffer, std::vector<std::uint32_t>>> held(40);
  for (std::uint32_t turn = 0; turn < 400; ++turn) {
    auto& [buffer, values] = held[random() % held.size()];
    if (buffer) {
      ASSERT_TRUE(queue.read<std::uint32_t>(buffer) == values) << "in turn " << turn;
    }
    values.assign(1 + random() % (turn % 50 == 0 ? 6'000'000 : 20000), turn);
    buffer = gpu.allocate(4 * values.size());
    queue.write(buffer, values);
  }
}

}  // namespace
}  // namespace backplane::testing
