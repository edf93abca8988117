// What graphs are lowered to, on GPUs that are only described.
#include <gmock/gmock.h>

#include "decoder_layer.hpp"
#include "gemm/heuristics.hpp"
#include "lower/lower.hpp"

namespace backplane::testing {
namespace {

using cuda::Capabilities;
using cuda::Gemm;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Not;

constexpr Capabilities hopper{90, 90, 132, 227 << 10, 8, true, 13000, 130100};
constexpr Capabilities turing{75, 75, 40, 64 << 10, 1, true, 13000, 130100};
constexpr Capabilities rtx5090{120, 120, 170, 99 << 10, 8, true, 13000, 130100};

/// Notes what it is asked for. Its vendor fuses every epilogue that the real ones know, or none.
class DescribedGpu final : public cuda::Target {
 public:
  DescribedGpu(const Capabilities& capabilities, bool vendor_fuses)
      : Target(capabilities), vendor_fuses_(vendor_fuses) {}

  std::shared_ptr<const cuda::Kernel> choose(const Gemm& gemm) const override {
    const bool is_fused = gemm.has_vendor_epilogue() ? vendor_fuses_ || !gemm.has_epilogue()
                                                     : favoured_own_kernel(gemm, gpu).has_value();
    if (!is_fused) return nullptr;
    gemms.push_back(gemm);
    return std::make_shared<cuda::Kernel>(cuda::Kernel{"gemm", 0, nullptr});
  }
  std::byte* plain(cuda::Constant& constant) const override {
    weight_bytes += constant.bytes();
    return nullptr;
  }
  std::byte* zeros() const override { return nullptr; }
  std::byte* packed(Span<cuda::Constant* const> /*sources*/, std::string /*name*/,
                    std::uint64_t bytes, const cuda::Packer::Recipe& /*recipe*/) const override {
    weight_bytes += bytes;
    return nullptr;
  }

  mutable std::vector<Gemm> gemms;
  mutable std::uint64_t weight_bytes = 0;

 private:
  bool vendor_fuses_;
};

struct Planned {
  kit::Program program;
  Steps steps;
  std::vector<Gemm> gemms;
  std::uint64_t weight_bytes;
};

Planned planned(const Recipe& recipe, bp_precision precision = BP_PRECISION_F16,
                const Capabilities& gpu = hopper, bool vendor_fuses = true) {
  Net net(precision);
  recipe(net);
  std::vector<std::unique_ptr<cuda::Constant>> owners;
  std::vector<kit::Constant*> constants;
  for (const auto& [type, bytes] : net.weights()) {
    owners.push_back(std::make_unique<cuda::Constant>(type, bytes.data()));
    constants.push_back(owners.back().get());
  }
  const DescribedGpu target(gpu, vendor_fuses);
  const bp_graph graph = net.Graph::data();
  Planned result{
      cuda::lower(GraphView(graph), constants, target), {}, target.gemms, target.weight_bytes};
  for (const kit::Step& step : result.program.steps) result.steps.push_back(step.label);
  return result;
}

TEST(CudaPlanning, AConvolutionTakesItsBiasResidualAndActivationAlong) {
  const Planned block = planned([](Net& net) { residual_block(net, 1, 13); });
  EXPECT_THAT(block.steps, ElementsAre("copy", "gemm", "gemm", "gemm", "gemm", "copy"));
  EXPECT_TRUE(block.gemms.back().bias && block.gemms.back().residual);
  EXPECT_EQ(block.gemms.back().epilogue.activation.kind, kit::Activation::relu);
  for (const Gemm& gemm : block.gemms) {
    EXPECT_EQ(gemm.y.element, BP_F16);
    EXPECT_TRUE(gemm.y.is_dense(kit::channels_last(4)));
  }
}

TEST(CudaPlanning, AnEpilogueThatNoKernelTakesIsOnePassInPlace) {
  const Planned layer = planned(
      [](Net& net) {
        net.output(relu(net.convolve(net.data({1, 8, 8, 8}), 64, 1)));
      },
      BP_PRECISION_F32, hopper, false);
  EXPECT_THAT(without_copies(layer.steps), ElementsAre("gemm", "elementwise"));
  EXPECT_EQ(layer.program.arena_bytes, (8 + 64) * 64 * sizeof(float));
}

TEST(CudaPlanning, AnEncoderLayerIsSixLaunchesOrEightWithoutFusedAttention) {
  const Recipe layer = [](Net& net) { encoder_layer(net, 2, 21); };
  EXPECT_THAT(without_copies(planned(layer).steps),
              ElementsAre("gemm", "attention", "gemm", "normalize", "gemm", "gemm"));
  EXPECT_THAT(without_copies(planned(layer, BP_PRECISION_F16, turing).steps),
              ElementsAre("gemm", "gemm", "softmax", "gemm", "gemm", "normalize", "gemm", "gemm"));
}

TEST(CudaPlanning, GeluJoinsAGemmOnlyWhereThePrecisionPermitsItsApproximation) {
  const Recipe layer = [](Net& net) { net.output(gelu(net.linear(net.data({40, 64}), 64))); };
  EXPECT_THAT(without_copies(planned(layer).steps), ElementsAre("gemm"));
  EXPECT_THAT(planned(layer, BP_PRECISION_TF32).steps, ElementsAre("gemm", "elementwise"));
}

TEST(CudaPlanning, SiluJoinsOnlyOurOwnKernels) {
  const Recipe layers = [](Net& net) {
    const Value y = net.convolve(net.data({1, 16, 9, 9}), 32, 1);
    net.output(net.convolve(y * sigmoid(y), 16, 1));
  };
  EXPECT_THAT(without_copies(planned(layers).steps), ElementsAre("gemm", "gemm"));
  EXPECT_THAT(without_copies(planned(layers, BP_PRECISION_F16, turing).steps),
              ElementsAre("gemm", "channel_affine", "gemm"));
}

TEST(CudaPlanning, LayersOnOneInputShareAGemmWhoseWeightsAreKeptOnceInFloat16) {
  const Planned layers = planned([](Net& net) {
    const Value x = net.data({30, 64});
    for (const std::int64_t width : {30, 8}) net.output(net.linear(x, width));
  });
  ASSERT_EQ(layers.gemms.size(), 1U);
  EXPECT_EQ(layers.gemms[0].y.shape, (Shape{1, 30, 32 + 8}));
  EXPECT_EQ(layers.weight_bytes, 40U * (64 + 1) * 2);
}

TEST(CudaPlanning, WhatCouldLeaveTheRangeOfFloat16StaysInFloat32) {
  const Planned large = planned([](Net& net) {
    net.output(matmul(net.data({6, 64}), net.weight({64, 8}, 1e6)));
  });
  EXPECT_EQ(large.gemms.at(0).a.element, BP_F32);
  const Planned squares = planned([](Net& net) {
    const Value x = net.linear(net.data({60, 64}), 64);
    net.output(mean(x * x, {1}));
  });
  // The squares are never stored.
  ASSERT_THAT(squares.steps, ElementsAre("copy", "gemm", "reduce"));
  EXPECT_EQ(squares.program.steps[2].writes()[0].element, BP_F32);
}

TEST(CudaPlanning, ChainsWriteIntoTheConcatenationThatReadsThem) {
  const Planned joined = planned([](Net& net) {
    const Value x = net.data({4, 10});
    net.output(node(BP_OP_CONCAT, {sigmoid(x) * x, tanh(x) + 1.0}, {{BP_ATTR_AXIS, 1}}));
  });
  EXPECT_THAT(joined.steps, ElementsAre("elementwise", "elementwise"));
  EXPECT_EQ(joined.program.arena_bytes, 0U);
}

TEST(CudaPlanning, GuardedUpdatesShareALaunchAndWriteInPlace) {
  const Planned step = planned([](Net& net) {
    const Value rate = net.data({}), loss = net.data({});
    const Value ok = node(BP_OP_EQUAL, {loss, loss});
    for (const std::int64_t size : {1, 1000, 257}) {
      const Value p = net.data({size}), velocity = net.data({size});
      const Value next = node(BP_OP_SGD_STEP, {p, net.data({size}), velocity, rate});
      net.update(p, where(ok, next, p));
      net.update(velocity, where(ok, next.sibling(1), velocity));
    }
  });
  EXPECT_THAT(step.steps, ElementsAre("elementwise", "update"));
  EXPECT_LT(step.program.arena_bytes, 1000U);
}

TEST(CudaPlanning, ASelectionOfScoresStaysInTheFusedKernel) {
  const Planned attention = planned([](Net& net) {
    const Value x = net.input({BP_F32, {1, 2, 20, 16}});
    net.output(node(BP_OP_MASKED_ATTENTION, {x, x, x, net.input({BP_F32, {1, 1, 20, 20}}),
                                             net.input({BP_BOOL, {1, 1, 20, 20}})}));
  });
  EXPECT_THAT(without_copies(attention.steps), ElementsAre("attention"));
}

TEST(CudaPlanning, LongFloat32AttentionStoresNoneOfItsScoresOrFewAtATime) {
  const Recipe attention = [](Net& net) {
    const Value x = net.input({BP_F32, {1, 32, 8192, 128}});
    net.output(node(BP_OP_ATTENTION, {x, x, x}));
  };
  EXPECT_THAT(without_copies(planned(attention, BP_PRECISION_F32).steps), ElementsAre("attention"));
  const Planned in_parts = planned(attention, BP_PRECISION_F32, turing);
  EXPECT_THAT(in_parts.steps, Contains("softmax"));
  EXPECT_LT(in_parts.program.arena_bytes, 1U << 30);
}

TEST(CudaPlanning, AGpuWithoutBfloat16MultipliesInFloat32) {
  const Recipe products = [](Net& net) {
    net.output(net.linear(net.data({8, 64}), 64));
    const Value x = net.input({BP_BF16, {2, 16, 16}});
    net.output(matmul(x, x));
  };
  const auto takes = [](bp_element element) {
    return ::testing::Field(&Gemm::a, ::testing::Field(&kit::Layout::element, element));
  };
  EXPECT_THAT(planned(products, BP_PRECISION_BF16).gemms, Each(takes(BP_BF16)));
  EXPECT_THAT(planned(products, BP_PRECISION_BF16, turing).gemms, Each(takes(BP_F32)));
}

TEST(CudaPlanning, AMatrixThatABatchSharesIsCopiedOnlyWhereCublasWouldOverreadIt) {
  const Recipe shared = [](Net& net) {
    net.output(matmul(net.data({24, 16}), net.data({5, 16, 32})));
  };
  EXPECT_THAT(planned(shared, BP_PRECISION_F32).steps, Not(Contains("copy")));
  const Gemm copied = planned(shared, BP_PRECISION_F32, rtx5090).gemms.at(0);
  EXPECT_EQ(copied.a.strides[0], 24 * 16);
}

TEST(CudaPlanning, AQuantizedBlockStaysIn8BitsFromLayerToLayer) {
  const Planned block = planned([](Net& net) { quantized_block(net, 1, 8); }, BP_PRECISION_F32);
  ASSERT_THAT(without_copies(block.steps),
              ElementsAre("quantize", "quantized_depthwise", "quantized_gemm", "quantized_gemm",
                          "dequantize", "dequantize"));
  for (std::size_t i = 0; i < 5; ++i) EXPECT_EQ(block.program.steps[i].writes()[0].element, BP_U8);
  EXPECT_LT(block.weight_bytes, 32U * (9 + 32 * 9 + 32) * 11 / 10);
}

TEST(CudaPlanning, FourBitWeightsStayPackedForFewRowsAndForMany) {
  constexpr std::int64_t n = 8192, k = 4096;
  const auto layer = [](std::int64_t rows) {
    return planned([rows](Net& net) {
      net.output(node(BP_OP_BLOCK_MATMUL,
                      {net.input({BP_F32, {rows, k}}), net.byte_weight(BP_U8, {n, k / 128, 64}),
                       net.weight({n, k / 128})},
                      {{BP_ATTR_BITS, 4}, {BP_ATTR_BLOCK, 128}}) +
                 net.weight({n}));
    });
  };
  const Planned few = layer(1), many = layer(64);
  EXPECT_THAT(without_copies(few.steps), ElementsAre("gemv"));
  EXPECT_EQ(many.gemms.size(), 4U);
  EXPECT_LT(many.program.arena_bytes, n * k);
  for (const Planned* each : {&few, &many}) EXPECT_LT(each->weight_bytes, n * k * 6 / 10);
}

TEST(CudaPlanning, ADecodersLayerTakesSixLaunchesForAToken) {
  for (const int bits : {0, 4}) {
    Steps steps =
        planned([&](Net& net) { DecoderLayer{.rows = 1, .bits = bits}.add_to(net); }).steps;
    // The test's own: its lengths, its first rows, and caches and a result that it gives back.
    std::erase_if(
        steps, [](const std::string& label) { return label == "copy" || label == "elementwise"; });
    EXPECT_THAT(Steps(steps.begin() + 1, steps.end()),
                ElementsAre("gemv", "move_heads", "decoding_attention", "gemv", "gemv", "gemv"));
  }
}

}  // namespace
}  // namespace backplane::testing
