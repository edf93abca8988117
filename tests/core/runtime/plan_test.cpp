#include <random>

#include "rig.hpp"

namespace backplane::testing {
namespace {

using Plans = SlowDevice;
using PlansOf = EachPlugin;
FOR_EACH_PLUGIN(PlansOf);
using KernelsOf = EachPlugin;
FOR_PLUGINS(KernelsOf, "cpu_generic", "cuda");

TEST_F(Plans, NameEachNodeThatTheDeviceDeclines) {
  Graph graph;
  const Value x = graph.input({BP_F32, {4}});
  graph.output(exp(relu(x + x)));
  EXPECT_EQ(status_of([&] { adder.queue.prepare(graph); }), BP_UNSUPPORTED);
  EXPECT_THAT(bp_last_error(), HasSubstr("node 1, relu(float32[4]): it only adds"));
  EXPECT_THAT(bp_last_error(), HasSubstr("node 2, exp(float32[4])"));
  const std::vector<bp_verdict> verdicts = adder.device.supports(graph);
  EXPECT_THAT((std::vector{verdicts[0].accepted, verdicts[1].accepted}), ElementsAre(1, 0));
}

TEST_F(Plans, RefuseConstantsOfAnotherCountTypeOrDevice) {
  const Adder other(runtime.open());
  const auto refusal = [&](std::int64_t count, Span<const bp_constant> constants) {
    EXPECT_EQ(status_of([&] { adder.queue.prepare(add_constant_graph(count), constants); }),
              BP_INVALID_ARGUMENT);
    return bp_last_error();
  };
  EXPECT_THAT(refusal(16, {}), HasSubstr("has 1 constants, but 0 were given"));
  EXPECT_THAT(refusal(4, {adder.ones}),
              HasSubstr("float32[16], but the graph declares float32[4]"));
  EXPECT_THAT(refusal(16, {other.ones}), HasSubstr("another device"));
}

TEST_F(Plans, RefuseEachKindOfBadBindingAlsoAfterAGoodRun) {
  const Adder other(runtime.open());
  const Buffer wide = adder.device.allocate(256);
  const auto refusal = [&](Bindings inputs, Bindings outputs) {
    adder.run();
    EXPECT_EQ(status_of([&] { adder.plan.run(inputs, outputs); }), BP_INVALID_ARGUMENT);
    return bp_last_error();
  };
  EXPECT_THAT(refusal({}, {adder.y}), HasSubstr("1 inputs and 1 outputs, but 0 and 1"));
  EXPECT_THAT(refusal({adder.x.at(4)}, {adder.y}), HasSubstr("do not fit"));
  EXPECT_THAT(refusal({wide.at(2)}, {adder.y}), HasSubstr("not a multiple of 4"));
  EXPECT_THAT(refusal({adder.x}, {other.y}), HasSubstr("another device"));
  EXPECT_THAT(refusal({wide}, {wide.at(60)}), HasSubstr("output 0 overlaps input 0"));
  EXPECT_THAT(refusal({adder.device.allocate(64, BP_MEMORY_HOST)}, {adder.y}),
              HasSubstr("in host memory"));
  const Loan loan = adder.x.lend(BP_MEMORY_DEVICE);
  const Buffer alias = adder.device.borrow(loan.data(), 64, nullptr, BP_MEMORY_DEVICE);
  EXPECT_THAT(refusal({adder.x}, {alias}), HasSubstr("overlaps"));
}

TEST_F(Plans, NoticeThatTheBufferOfTheirLastRunWasReleased) {
  const bp_binding y = adder.y;
  adder.run();
  adder.y.reset();
  EXPECT_EQ(status_of([&] { adder.plan.run({adder.x}, {y}); }), BP_INVALID_HANDLE);
}

TEST_F(Plans, FindAnOverlapExactlyWhenThereIsOne) {
  constexpr std::int64_t counts[] = {9, 1, 4, 9, 1, 4};  // Three inputs, then three outputs.
  Graph graph;
  for (int i = 0; i < 3; ++i) graph.output(graph.input({BP_F32, {counts[i]}}));
  const Plan plan = adder.queue.prepare(graph);
  const Buffer arena = adder.device.allocate(80 * sizeof(float));
  std::mt19937 random(3);
  for (int round = 0; round < 2000; ++round) {
    std::int64_t starts[6];
    bp_binding at[6];
    bool overlap = false;
    for (int i = 0; i < 6; ++i) {
      starts[i] = static_cast<std::int64_t>(random() % 70);
      at[i] = arena.at(starts[i] * sizeof(float));
      for (int j = 0; i >= 3 && j < i; ++j) {
        overlap |= starts[i] < starts[j] + counts[j] && starts[j] < starts[i] + counts[i];
      }
    }
    ASSERT_EQ(bp_plan_run(plan.handle(), at, 3, at + 3, 3, nullptr),
              overlap ? BP_INVALID_ARGUMENT : BP_OK);
  }
}

TEST_P(PlansOf, LetEveryNodeReadTheOldValueOfAReplacedInput) {
  const Adder adder(make_runtime().open(), 2);
  Graph graph;
  const Value a = graph.input({BP_F32, {2}});
  const Value b = graph.input({BP_F32, {2}});
  graph.update(a, b);
  graph.update(b, a + b);
  const Plan fibonacci = adder.queue.prepare(graph);
  adder.queue.write(adder.x, Floats{0, 1});
  adder.queue.write(adder.y, Floats{1, 3});
  for (int i = 0; i < 5; ++i) fibonacci.run({adder.x, adder.y}, {adder.x, adder.y});
  EXPECT_THAT(adder.queue.read<float>(adder.y), ElementsAre(8, 29));
  EXPECT_EQ(status_of([&] {
              fibonacci.run({adder.x, adder.y}, {adder.y, adder.x});
            }),
            BP_INVALID_ARGUMENT);
}

TEST_P(PlansOf, IgnoreTheBindingsOfEmptyTensors) {
  const Adder adder(make_runtime().open());
  Graph graph;
  const Value nothing = graph.input({BP_F32, {0, 3}});
  graph.output(nothing + nothing);
  const Plan plan = adder.queue.prepare(graph);
  const bp_ticket before = adder.run();
  EXPECT_EQ(plan.run({bp_binding{}}, {bp_binding{}}), before);
}

TEST_P(PlansOf, ProfileARunThatGivesItsResult) {
  const Adder adder(make_runtime().open());
  const std::vector<ProfileSpan> spans = adder.plan.profile({adder.x}, {adder.y});
  ASSERT_FALSE(spans.empty());
  EXPECT_FALSE(spans[0].label.empty());
  EXPECT_EQ(adder.queue.read<float>(adder.y), Floats(16, 3));
}

TEST_P(KernelsOf, GiveTheDocumentedValueForABadIndexOrADivisionByZero) {
  using Integers = std::vector<std::int32_t>;
  const Adder adder(make_runtime().open(), 4);
  const auto compute = [&](bp_op op, const Integers& a, const Integers& b) {
    Graph graph;
    const Value left = graph.input({BP_I32, {4}});
    graph.output(node(op, {left, graph.constant({BP_I32, {4}})}));
    adder.queue.write(adder.x, a);
    adder.queue.prepare(graph, {adder.device.constant({4}, b)}).run({adder.x}, {adder.y});
    return adder.queue.read<std::int32_t>(adder.y);
  };
  EXPECT_THAT(compute(BP_OP_DIV, {7, INT32_MIN, 0, -7}, {0, -1, 0, 2}),
              ElementsAre(0, INT32_MIN, 0, -3));
  EXPECT_THAT(compute(BP_OP_REM, {7, INT32_MIN, 0, -7}, {0, -1, 0, 2}), ElementsAre(0, 0, 0, -1));
  EXPECT_THAT(compute(BP_OP_GATHER, {1, 2, 3, 4}, {4, -1, INT32_MIN, INT32_MAX}),
              ElementsAre(0, 4, 0, 0));
}

}  // namespace
}  // namespace backplane::testing
