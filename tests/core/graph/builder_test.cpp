#include <gmock/gmock.h>

#include <backplane/host/operators.hpp>
#include <random>

namespace backplane {
namespace {

using ::testing::HasSubstr;

/// The type of the node's first output, or else the message that refuses it.
std::string outcome(bp_op op, const std::vector<TensorType>& types, Settings settings = {}) {
  Graph graph;
  try {
    std::vector<Value> inputs;
    for (const TensorType& type : types) inputs.push_back(graph.input(type));
    return to_string(graph.add(op, inputs, settings).type());
  } catch (const Error& error) {
    EXPECT_EQ(graph.data().nodes.count, 0U);
    return error.what();
  }
}

TensorType f32(const Shape& shape) { return {BP_F32, shape}; }
TensorType i64(const Shape& shape) { return {BP_I64, shape}; }

TEST(ShapeRules, GiveEachOperatorsResult) {
  EXPECT_EQ(outcome(BP_OP_ADD, {f32({2, 1, 3}), f32({4, 1})}), "float32[2, 4, 3]");
  EXPECT_EQ(outcome(BP_OP_LESS, {i64({0, 3}), i64({})}), "bool[0, 3]");
  EXPECT_EQ(outcome(BP_OP_MATMUL, {f32({5, 1, 3, 2}), f32({4, 7, 3})},
                    {{BP_ATTR_TRANSPOSE_A, 1}, {BP_ATTR_TRANSPOSE_B, 1}}),
            "float32[5, 4, 2, 7]");
  EXPECT_EQ(outcome(BP_OP_CONV, {f32({1, 4, 9, 8}), f32({6, 2, 3, 3})},
                    {{BP_ATTR_GROUPS, 2}, {BP_ATTR_STRIDES, 2}, {BP_ATTR_PADS, {1, 0, 1, 0}}}),
            "float32[1, 6, 5, 3]");
  EXPECT_EQ(outcome(BP_OP_MAX_POOL_INDEX, {f32({1, 2, 7})},
                    {{BP_ATTR_WINDOW, 3}, {BP_ATTR_DILATIONS, 2}}),
            "int64[1, 2, 3]");
  EXPECT_EQ(outcome(BP_OP_GATHER, {f32({2, 9, 3}), i64({4, 5})}, {{BP_ATTR_AXIS, -2}}),
            "float32[2, 4, 5, 3]");
  EXPECT_EQ(outcome(BP_OP_SLICE, {f32({9})},
                    {{BP_ATTR_STARTS, 8}, {BP_ATTR_SHAPE, 5}, {BP_ATTR_STRIDES, -2}}),
            "float32[5]");
  EXPECT_EQ(outcome(BP_OP_REDUCE_SUM, {f32({2, 3, 4})}, {{BP_ATTR_AXES, {-1, 0}}}),
            "float32[1, 3, 1]");
  EXPECT_EQ(outcome(BP_OP_ATTENTION, {f32({1, 2, 3, 4}), f32({1, 2, 5, 4}), f32({1, 2, 5, 6})}),
            "float32[1, 2, 3, 6]");
}

TEST(ShapeRules, RefuseWithTheOperatorItsInputsAndTheCause) {
  EXPECT_EQ(outcome(BP_OP_ADD, {f32({2}), f32({3})}),
            "add(float32[2], float32[3]): the extents 2 and 3 do not broadcast");
  EXPECT_THAT(outcome(BP_OP_ADD, {f32({2}), i64({2})}), HasSubstr("element types differ"));
  EXPECT_THAT(outcome(BP_OP_EXP, {i64({2})}), HasSubstr("cannot be int64"));
  EXPECT_THAT(outcome(BP_OP_MATMUL, {f32({2, 3}), f32({4, 5})}), HasSubstr("3 and 4 differ"));
  EXPECT_THAT(outcome(BP_OP_RESHAPE, {f32({2})}), HasSubstr("needs 'shape'"));
  EXPECT_THAT(outcome(BP_OP_RELU, {f32({2})}, {{BP_ATTR_AXIS, 0}}), HasSubstr("takes no 'axis'"));
  EXPECT_THAT(outcome(BP_OP_CONV, {f32({1, 1, 2}), f32({1, 1, 3})}), HasSubstr("window spans 3"));
  EXPECT_THAT(outcome(BP_OP_SLICE, {f32({9})},
                      {{BP_ATTR_STARTS, 8}, {BP_ATTR_SHAPE, 6}, {BP_ATTR_STRIDES, -2}}),
              HasSubstr("do not fit axis 0"));
  EXPECT_THAT(outcome(BP_OP_ADD, {f32({1 << 30, 1}), f32({1, 1 << 30})}), HasSubstr("2^48"));
  EXPECT_THAT(outcome(9999, {}), HasSubstr("no operator"));
}

TEST(Builder, FillsInDefaultsAndMakesAxesNonNegative) {
  Graph graph;
  softmax(conv(graph.input(f32({1, 1, 4, 4})), graph.constant(f32({1, 1, 1, 1}))));
  const bp_graph data = graph.data();
  EXPECT_EQ(Shape(GraphView(data).node(0).ints(BP_ATTR_PADS)), Shape({0, 0, 0, 0}));
  EXPECT_EQ(GraphView(data).node(1).integer(BP_ATTR_AXIS), 3);
}

TEST(Builder, LetsAnInputBeReplacedOnceAndByItsOwnTypeOnly) {
  Graph graph;
  const Value x = graph.input(f32({2}));
  EXPECT_THROW(graph.update(x, cast(x, BP_F16)), Error);
  EXPECT_THROW(graph.update(relu(x), x), Error);
  graph.update(x, x + x);
  EXPECT_THROW(graph.update(x, x * x), Error);
}

TEST(Builder, TakesOrRefusesRandomNodesAndNeverExceedsItsLimits) {
  constexpr std::int64_t numbers[] = {0, 1, 1, 1, 2, 2, 3, -1, INT32_MAX, INT64_MAX, INT64_MIN};
  constexpr bp_attr keys[] = {BP_ATTR_SHAPE,   BP_ATTR_SHAPE,   BP_ATTR_AXES,      BP_ATTR_STARTS,
                              BP_ATTR_STRIDES, BP_ATTR_PADS,    BP_ATTR_WINDOW,    BP_ATTR_AXIS,
                              BP_ATTR_GROUPS,  BP_ATTR_ELEMENT, BP_ATTR_DILATIONS, BP_ATTR_COUNT};
  std::mt19937 random(4);
  const auto list = [&](std::size_t choices) {
    Shape values;
    for (auto n = random() % 5; n > 0; --n) values.push_back(numbers[random() % choices]);
    return values;
  };
  int taken = 0;
  for (int round = 0; round < 20000; ++round) {
    Graph graph;
    Value made;
    const auto add = [&] {
      std::vector<Value> inputs;
      for (auto n = 1 + random() % 2; n > 0; --n) inputs.push_back(graph.input(f32(list(7))));
      std::vector<Setting> settings;
      for (auto n = random() % 3; n > 0; --n) {
        settings.emplace_back(keys[random() % std::size(keys)], list(std::size(numbers)));
      }
      made = graph.add(40 + random() % 75, inputs, settings);
    };
    const bp_status status = capture_status(add, [](const char*) {});
    ASSERT_THAT(status, ::testing::AnyOf(BP_OK, BP_INVALID_ARGUMENT, BP_UNSUPPORTED));
    if (status != BP_OK) continue;
    ++taken;
    for (const std::int64_t extent : made.shape()) ASSERT_GE(extent, 0);
    ASSERT_LE(made.type().count(), std::int64_t{1} << 48);
  }
  EXPECT_GT(taken, 200);
}

}  // namespace
}  // namespace backplane
