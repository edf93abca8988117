// Quantized products of sizes that take several tiles, and with the nodes that they take over.
#include "fusion.hpp"

namespace backplane::testing {
namespace {

using ::testing::Contains;

class CudaQuantized : public CudaFusion {
 protected:
  /// Every run must give the very results of the CPU.
  Steps check_exactly(const Recipe& recipe) {
    Net net;
    recipe(net);
    const std::vector<Floats> expected = net.run(runtime.open("cpu"), 1).runs[0];
    const Net::Outcome outcome = net.run(runtime.open("cuda"), 3);
    for (const std::vector<Floats>& run : outcome.runs) {
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const auto [found, right] = std::ranges::mismatch(run[i], expected[i]);
        if (found == run[i].end()) continue;
        ADD_FAILURE() << "output " << i << " has " << *found << " for " << *right << " at "
                      << found - run[i].begin() << ", through "
                      << ::testing::PrintToString(outcome.steps);
      }
    }
    return outcome.steps;
  }
};

TEST_F(CudaQuantized, MatrixProductsAreExactForAnySizesSignsAndZeroPoints) {
  const std::pair<Shape, Shape> cases[] = {
      {{1, 4096}, {4096, 70}}, {{2, 65, 400}, {400, 129}},    {{1600, 272}, {272, 1416}},
      {{77, 135}, {135, 33}},  {{2, 3, 70, 48}, {3, 48, 72}}, {{3, 1, 9, 21}, {1, 2, 21, 8}}};
  for (const auto& shapes : cases) {
    SCOPED_TRACE(concat(shapes.first, " by ", shapes.second));
    const Steps steps = check_exactly([&](Net& net) {
      const auto multiply = [&](bp_element a, bp_element b, bool is_constant, Value b_zero) {
        const Value right =
            is_constant ? net.byte_weight(b, shapes.second) : net.byte_data(b, shapes.second);
        net.output(cast(node(BP_OP_QUANTIZED_MATMUL,
                             {net.byte_data(a, shapes.first), right, net.byte_data(a, {}), b_zero}),
                        BP_F32));
      };
      multiply(BP_U8, BP_I8, true, net.fill({BP_I8, {}}, 0));
      multiply(BP_I8, BP_U8, false, net.byte_weight(BP_U8, {shapes.second.back()}));
    });
    EXPECT_EQ(std::ranges::count(steps, "quantized_gemm"), 2);
  }
}

TEST_F(CudaQuantized, ConvolutionsAreExactForAnyWindowAndGroups) {
  struct Case {
    Shape x, w;
    std::int64_t stride, pad, dilation;
    const char* kernel;
  };
  const Case cases[] = {{{2, 64, 19, 17}, {72, 64, 3, 3}, 1, 1, 1, "quantized_gemm"},
                        {{6, 16, 112, 100}, {136, 16, 3, 2}, 2, 3, 2, "quantized_gemm"},
                        {{2, 96, 9, 9}, {30, 32, 3, 3}, 1, 1, 1, "quantized_gemm"},
                        {{3, 48, 201}, {24, 48, 5}, 2, 2, 1, "quantized_gemm"},
                        {{2, 3, 45, 50}, {64, 3, 7, 7}, 2, 3, 1, "im2col"},
                        {{2, 12, 9, 9}, {24, 1, 3, 3}, 1, 1, 1, "im2col"},
                        {{1, 16, 5, 6, 7}, {10, 8, 2, 3, 3}, 1, 1, 1, "im2col"},
                        {{3, 24, 29, 31}, {24, 1, 3, 3}, 2, 1, 1, "quantized_depthwise"},
                        {{1, 264, 14, 14}, {264, 1, 5, 5}, 1, 4, 2, "quantized_depthwise"}};
  for (const Case& c : cases) {
    SCOPED_TRACE(concat(c.x, " by ", c.w));
    const Steps steps = check_exactly([&](Net& net) {
      for (const bp_element element : {BP_U8, BP_I8}) {
        const Value y = node(BP_OP_QUANTIZED_CONV,
                             {net.byte_data(element, c.x), net.byte_weight(element, c.w),
                              net.byte_data(element, {}), net.byte_weight(element, {c.w[0]}),
                              net.weight({c.w[0]}), cast(net.data({c.w[0]}, 1e4), BP_I32)},
                             {{BP_ATTR_GROUPS, c.x[1] / c.w[1]},
                              {BP_ATTR_STRIDES, {c.stride}},
                              {BP_ATTR_PADS, {c.pad}},
                              {BP_ATTR_DILATIONS, {c.dilation}}});
        net.output(y);
      }
    });
    EXPECT_THAT(steps, Contains(c.kernel));
  }
}

/// Hopper has a kernel of its own for these.
TEST_F(CudaQuantized, SymmetricWeightsAreExactWithAnyPaddingAndRounding) {
  struct Case {
    Shape x, w;
    std::int64_t stride, pad, dilation;
  };
  const Case cases[] = {
      {{9, 64, 57, 55}, {64, 64, 3, 3}, 1, 1, 1},   {{30, 256, 14, 14}, {272, 256, 3, 3}, 2, 1, 1},
      {{40, 64, 28, 28}, {256, 64, 1, 1}, 1, 0, 1}, {{3, 144, 15, 15}, {1040, 144, 1, 1}, 2, 0, 1},
      {{2, 16, 5, 30}, {48, 16, 3, 2}, 2, 7, 3},    {{3, 48, 201}, {32, 48, 5}, 2, 2, 1},
      {{5, 3, 99, 70}, {64, 3, 7, 7}, 2, 3, 1},     {{2, 24, 9, 9}, {16, 24, 3, 3}, 1, 2, 2}};
  for (const Case& c : cases) {
    SCOPED_TRACE(concat(c.x, " by ", c.w));
    check_exactly([&](Net& net) {
      for (const bp_element element : {BP_U8, BP_I8}) {
        const Value x = net.byte_data(element, c.x), zero = net.byte_data(element, {});
        const Value w = net.byte_weight(BP_I8, c.w);
        const auto layer = [&](Values rest) {
          std::vector<Value> inputs{x, w, zero, net.fill({BP_I8, {}}, 0)};
          inputs.insert(inputs.end(), rest.begin(), rest.end());
          return node(BP_OP_QUANTIZED_CONV, inputs,
                      {{BP_ATTR_STRIDES, {c.stride}},
                       {BP_ATTR_PADS, {c.pad}},
                       {BP_ATTR_DILATIONS, {c.dilation}}});
        };
        const auto in_bytes = [&](Value y) {
          return node(BP_OP_QUANTIZE,
                      {y, net.fill({BP_F32, {}}, 0.75), net.fill({element, {}}, 3)});
        };
        net.output(cast(layer({}), BP_F32));
        // Products with a power of two are exact on any device, and many of the quotients tie.
        const Value scale = net.fill({BP_F32, {}}, 1.0 / 4096);
        const Value first = in_bytes(layer({scale, cast(net.data({c.w[0]}, 1e4), BP_I32)}));
        const Value skipped = node(
            BP_OP_DEQUANTIZE, {first, net.fill({BP_F32, {}}, 0.5), net.fill({element, {}}, 5)});
        net.output(cast(in_bytes(relu(layer({scale}) + skipped)), BP_F32));
      }
    });
  }
}

TEST_F(CudaQuantized, ABlockWithResidualsRoundsAsTheCpuDoes) {
  check([](Net& net) { quantized_block(net, 3, 21); }, {}, {BP_PRECISION_F32});
}

TEST_F(CudaQuantized, AProductTakesAFloatBiasResidualAndActivationAlong) {
  for (const std::int64_t n : {64, 37}) {
    check([&](Net& net) {
      const auto layer = [&] {
        return node(BP_OP_QUANTIZED_MATMUL,
                    {net.byte_data(BP_U8, {2, 35, 80}), net.byte_weight(BP_I8, {n, 80}),
                     net.byte_data(BP_U8, {}), net.fill({BP_I8, {}}, 0), net.data({n}, 1e-5F)},
                    {{BP_ATTR_TRANSPOSE_B, true}}) +
               net.weight({n});
      };
      const Value first = gelu(layer()), second = layer() + first;
      net.output(net.linear(second * sigmoid(second), 8));
    });
  }
}

TEST_F(CudaQuantized, ConversionsAreExactAlongAnyAxisAndAtTies) {
  check_exactly([](Net& net) {
    const Shape shape{3, 5, 16};
    for (const Shape& axis : {Shape{}, Shape{5, 1}, Shape{16}}) {
      for (const bp_element element : {BP_I8, BP_U8, BP_I16}) {
        const Value scale = net.weight(axis, Floats(product(axis), 0.6F));
        const Value zero = cast(net.data(axis, 20), element);
        const Value x = node(BP_OP_ROUND, {net.data(shape, 400)}) * 0.3;
        const Value q = node(BP_OP_QUANTIZE, {x, scale, zero});
        net.output(node(BP_OP_DEQUANTIZE, {q, net.data(axis), zero}));
      }
    }
    net.output(dequantized(net, quantized(net, transpose(net.data({7, 11}), {1, 0}))));
  });
}

struct BlockCase {
  std::int64_t bits, block, k, n;
  enum { middle, packed, real, table } zero;
};

Value block_layer(Net& net, const BlockCase& c, std::int64_t rows) {
  const std::int64_t blocks = (c.k + c.block - 1) / c.block;
  std::vector operands{net.data({rows, c.k}),
                       net.byte_weight(BP_U8, {c.n, blocks, c.block * c.bits / 8}),
                       net.weight({c.n, blocks}, 0.01F)};
  if (c.zero == c.packed)
    operands.push_back(net.byte_weight(BP_U8, {c.n, (blocks * c.bits + 7) / 8}));
  if (c.zero == c.real) operands.push_back(net.weight({c.n, blocks}, 3));
  if (c.zero == c.table) operands.push_back(net.weight({1 << c.bits}));
  return node(
      BP_OP_BLOCK_MATMUL, operands,
      {{BP_ATTR_BITS, c.bits}, {BP_ATTR_BLOCK, c.block}, {BP_ATTR_LOOKUP, c.zero == c.table}});
}

TEST_F(CudaQuantized, BlockProductsAreRightForAnyBitsZeroPointsAndRows) {
  const BlockCase cases[] = {
      {4, 32, 576, 192, BlockCase::middle}, {4, 128, 4200, 67, BlockCase::packed},
      {4, 48, 101, 30, BlockCase::real},    {4, 64, 256, 64, BlockCase::table},
      {8, 16, 80, 9, BlockCase::packed},    {8, 32, 96, 8, BlockCase::table},
      {2, 16, 150, 40, BlockCase::packed},  {2, 32, 64, 5, BlockCase::middle}};
  for (const BlockCase& c : cases) {
    SCOPED_TRACE(concat(c.bits, " bits, block ", c.block, ", k ", c.k));
    const Steps steps = check([&](Net& net) {
      for (const std::int64_t rows : {1, 7, 50}) {
        net.output(relu(block_layer(net, c, rows) + net.weight({c.n}) + net.data({rows, c.n})));
      }
    });
    EXPECT_EQ(std::ranges::count(steps, "block_gemv") + std::ranges::count(steps, "gemv"), 2);
  }
}

TEST_F(CudaQuantized, LargeWeightsAreMultipliedAPanelAtATime) {
  const Steps steps = check([](Net& net) {
    net.output(block_layer(net, {4, 32, 2048, 4099, BlockCase::packed}, 20) + net.weight({4099}));
  });
  EXPECT_EQ(std::ranges::count(steps, "dequantize_blocks"), 2);
}

}  // namespace
}  // namespace backplane::testing
