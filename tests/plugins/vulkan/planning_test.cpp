// What graphs are lowered to, on GPUs that are only described.
#include <gmock/gmock.h>

#include <backplane/kit/plan/hazards.hpp>

#include "kernels/layout.hpp"
#include "lower/lower.hpp"
#include "lower/schedule.hpp"
#include "plugins/cuda/decoder_layer.hpp"
#include "plugins/vulkan/picture_layers.hpp"

namespace backplane::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using vulkan::Capabilities;

constexpr Capabilities large_gpu{.subgroup = 32,
                                 .cores = 132,
                                 .shared_bytes = 48 << 10,
                                 .matrices = {16, 16, 16},
                                 .has_dot_product = true};
/// With no more than Vulkan promises.
constexpr Capabilities least_gpu{};

class DescribedGpu final : public vulkan::Target {
 public:
  using Target::Target;

  std::shared_ptr<vulkan::Place> plain(kit::Constant& /*constant*/) override { return nullptr; }
  std::shared_ptr<vulkan::Place> packed(kit::Constant& /*source*/, const std::string& /*form*/,
                                        std::uint64_t /*bytes*/,
                                        const vulkan::Dispatch& /*conversion*/) override {
    return nullptr;
  }
  float magnitude(const kit::Constant& /*constant*/) const override { return 1; }
};

vulkan::Program lowered(const Recipe& recipe, const Capabilities& gpu = large_gpu,
                        bp_precision precision = BP_PRECISION_F16) {
  Net net(precision);
  recipe(net);
  std::vector<kit::Constant> owners(net.weights().size());
  std::vector<kit::Constant*> constants(owners.size());
  std::ranges::transform(owners, constants.begin(), [](kit::Constant& each) { return &each; });
  DescribedGpu target(gpu);
  const bp_graph graph = net.Graph::data();
  return vulkan::lower(GraphView(graph), constants, target);
}

Steps labels_of(const vulkan::Program& program) {
  Steps steps;
  for (const kit::Step& step : program.steps) steps.push_back(step.label);
  return steps;
}

std::string declined(const Capabilities& gpu, const std::function<Value(Graph&)>& make) {
  Graph graph;
  graph.output(make(graph));
  const bp_graph data = graph.data();
  const GraphView view(data);
  return vulkan::why_not_lowered(gpu, view, view.node(view.node_count() - 1));
}

TEST(VulkanPlanning, AConvolutionTakesItsBiasResidualAndActivationAlong) {
  const Recipe block = [](Net& net) { residual_block(net, 64, 13); };
  const char* const on_matrices = "conv matrices";
  EXPECT_THAT(labels_of(lowered(block)),
              ElementsAre("copy", on_matrices, on_matrices, on_matrices, on_matrices, "copy"));
  EXPECT_THAT(without_copies(labels_of(lowered(block, least_gpu))),
              ElementsAre("conv", "conv", "conv", "conv"));
}

TEST(VulkanPlanning, Float32NeverMeetsTheFloat16Matrices) {
  const Recipe layer = [](Net& net) { encoder_layer(net, 2, 40); };
  EXPECT_THAT(labels_of(lowered(layer)), Contains("attention matrices"));
  for (const bp_precision precision : {BP_PRECISION_F32, BP_PRECISION_TF32, BP_PRECISION_BF16}) {
    EXPECT_THAT(labels_of(lowered(layer, large_gpu, precision)),
                ::testing::Not(Contains(HasSubstr("matrices"))));
  }
}

TEST(VulkanPlanning, ADecodingStepReadsEachWeightWithAGemv) {
  for (const int bits : {0, 4}) {
    const Steps steps =
        labels_of(lowered([&](Net& net) { DecoderLayer{.rows = 1, .bits = bits}.add_to(net); }));
    EXPECT_THAT(steps, Contains(HasSubstr("gemv")).Times(8));
    EXPECT_THAT(steps, Contains("cache_update").Times(2));
    EXPECT_THAT(steps, Contains("rotary").Times(1));
    EXPECT_THAT(steps, ::testing::Not(Contains("norm")));
  }
}

TEST(VulkanPlanning, ANormIsComputedOnceForTheProductsThatCannotApplyIt) {
  const Recipe odd_rows = [](Net& net) {
    const Value x = node(BP_OP_RMS_NORM, {net.data({1, 33}), net.weight({33})});
    net.output(net.linear(x, 8));
    net.output(net.linear(x, 16));
  };
  EXPECT_THAT(labels_of(lowered(odd_rows)),
              ElementsAre("norm", "matmul matrices", "matmul matrices"));
}

TEST(VulkanPlanning, TapsShareATileUnlessTheWindowHasAStride) {
  constexpr Capabilities lavapipe{.subgroup = 8,
                                  .cores = 8,
                                  .shared_bytes = 32 << 10,
                                  .matrices = {8, 8, 8},
                                  .is_software = true};
  for (const Capabilities& gpu : {large_gpu, lavapipe}) {
    const Recipe unstrided = [&](Net& net) { unstrided_windows(net, gpu.is_software ? 1 : 6); };
    EXPECT_THAT(labels_of(lowered(unstrided, gpu)), Contains("conv matrices halo").Times(3));
  }
  const Recipe strided = [](Net& net) {
    net.output(net.convolve(net.data({12, 32, 138, 37}), 40, 3, 2, 1));
  };
  EXPECT_THAT(labels_of(lowered(strided)), Contains("conv matrices"));
}

TEST(VulkanPlanning, GroupNormsLeaveTheChannelsLast) {
  const Recipe block = [](Net& net) {
    const Value x = net.convolve(net.data({64, 8, 32, 32}), 64, 1);
    net.output(net.convolve(normalized_groups(net, x, 8), 64, 1));
  };
  EXPECT_THAT(labels_of(lowered(block)),
              ElementsAre("copy", "conv matrices", "group_norm moments", "group_norm coefficients",
                          "group_norm", "conv matrices", "copy"));
}

TEST(VulkanPlanning, ADenseBlockIsItsProductsAlone) {
  const Steps steps = labels_of(lowered(dense_block));
  EXPECT_THAT(steps, Contains("copy").Times(1));
  EXPECT_THAT(without_copies(steps), ::testing::Each(::testing::ContainsRegex("matrices|splits")));
}

TEST(VulkanPlanning, EachResizeIsOneStep) {
  const Steps steps = labels_of(lowered(upsampling));
  EXPECT_THAT(steps, Contains("resample").Times(2));
  EXPECT_THAT(steps, ::testing::Not(Contains(::testing::AnyOf("gather", "elementwise"))));
}

TEST(VulkanPlanning, IntegerDotProductsAreUsedWhereTheyExist) {
  const Recipe block = [](Net& net) { quantized_block(net, 1, 8); };
  EXPECT_THAT(labels_of(lowered(block)), Contains("conv dot"));
  EXPECT_THAT(labels_of(lowered(block, least_gpu)), ::testing::Not(Contains("conv dot")));
}

TEST(VulkanPlanning, MatrixKernelsFitEveryShapeSubgroupAndSharedMemory) {
  for (const int subgroup : {8, 16, 32, 64, 128}) {
    for (const vulkan::MatrixShape shape :
         {vulkan::MatrixShape{8, 8, 8}, {8, 16, 16}, {16, 16, 16}}) {
      for (const int shared_bytes : {16 << 10, 32 << 10, 64 << 10}) {
        const Capabilities gpu{
            .subgroup = subgroup, .shared_bytes = shared_bytes, .matrices = shape};
        for (const vulkan::Dispatch& dispatch :
             lowered([](Net& net) { encoder_layer(net, 1, 70); }, gpu).dispatches) {
          EXPECT_LE(dispatch.threads, 256);
          EXPECT_EQ(dispatch.threads % subgroup, 0);
          // Their last constant is their shared memory.
          if (!dispatch.shader.ends_with("_matrices")) continue;
          EXPECT_LE(16 * static_cast<int>(dispatch.constants.back()), shared_bytes);
        }
      }
    }
  }
}

TEST(VulkanPlanning, WhatTheDeviceCannotHoldIsDeclinedWithTheReason) {
  const auto negated = [](const TensorType& type) {
    return [type](Graph& graph) { return -graph.input(type); };
  };
  EXPECT_EQ(declined(least_gpu, negated({BP_F64, {3}})), "this GPU has no float64");
  EXPECT_EQ(declined({.has_float64 = true}, negated({BP_F64, {3}})), "");
  EXPECT_EQ(declined(least_gpu, negated({BP_F32, {1 << 28}})), "");
  EXPECT_THAT(declined(least_gpu, negated({BP_F32, {(1 << 28) + 1}})),
              HasSubstr("1073741824 bytes"));
  EXPECT_THAT(declined({.max_buffer_bytes = UINT64_MAX}, negated({BP_I8, {INT32_MAX}})),
              HasSubstr("elements"));
}

TEST(VulkanSchedule, EveryHazardHasABarrierAndIndependentStepsShareOne) {
  const vulkan::Program program = lowered([](Net& net) { DecoderLayer{.rows = 2}.add_to(net); });
  std::vector<int> barriers_before(program.steps.size());
  int barriers = 0;
  for (const vulkan::Submission& submission :
       schedule(large_gpu, program.dispatches, waves_of(program))) {
    for (const vulkan::Piece& piece : submission)
      barriers_before[piece.step] = barriers += piece.waits ? 1 : 0;
  }
  for (std::size_t later = 0; later < program.steps.size(); ++later) {
    for (std::size_t earlier = 0; earlier < later; ++earlier) {
      if (!kit::detail::conflict(kit::detail::accesses(program, program.steps[earlier]),
                                 kit::detail::accesses(program, program.steps[later])))
        continue;
      EXPECT_LT(barriers_before[earlier], barriers_before[later]) << earlier << " and " << later;
    }
  }
  EXPECT_LE(barriers, std::ssize(program.steps) - 8);
}

TEST(VulkanSchedule, LongWorkIsCutIntoSubmissionsThatCoverItOnce) {
  const Recipe huge = [](Net& net) {
    const Value x = net.input({BP_F32, {16384, 16384}});
    net.output(matmul(x, x));
  };
  const vulkan::Program program = lowered(huge, least_gpu, BP_PRECISION_F32);
  ASSERT_EQ(program.dispatches.size(), 1);
  const vulkan::Dispatch& product = program.dispatches[0];
  std::int64_t next = 0;
  for (const vulkan::Submission& submission : schedule(least_gpu, program.dispatches, {0})) {
    const std::int64_t first = next;
    for (const vulkan::Piece& piece : submission) {
      EXPECT_EQ(piece.first_group, next);
      next += piece.groups;
    }
    EXPECT_LE(0x1p42 * static_cast<double>(next - first) / static_cast<double>(product.groups),
              least_gpu.max_work);
  }
  EXPECT_EQ(next, product.groups);
}

TEST(VulkanLayout, ADivisorIsExactUpToTheLargestPosition) {
  for (const std::uint64_t by : {1U, 2U, 3U, 7U, 641U, 65537U, (1U << 30) + 1, 0x7FFFFFFFU}) {
    const vulkan::Divisor divisor = vulkan::divisor(static_cast<std::int64_t>(by));
    for (const std::uint64_t n :
         {std::uint64_t{0}, by - 1, by, INT32_MAX / by * by - 1, std::uint64_t{INT32_MAX}}) {
      EXPECT_EQ(static_cast<std::uint32_t>((n * divisor.multiplier >> 32) + n) >> divisor.shift,
                n / by);
    }
  }
}

}  // namespace
}  // namespace backplane::testing
