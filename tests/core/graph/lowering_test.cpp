#include "graph/lowering.hpp"

#include <gmock/gmock.h>

#include "graph/builder.hpp"
#include "graph/expansion.hpp"
#include "graph/operators.hpp"

namespace backplane::core {
namespace {

using ::testing::ElementsAre;

Judge declining(std::function<bool(bp_op)> declines) {
  return [declines = std::move(declines)](const bp_graph& graph, Span<bp_verdict> verdicts) {
    for (const NodeView node : GraphView(graph)) {
      verdicts[node.index()] = declines(node.op()) ? bp_verdict{0, "no"} : bp_verdict{1, ""};
    }
  };
}

Lowered lower_for_any_device(const GraphStorage& graph) {
  return lower(graph, declining([](bp_op) { return false; }));
}

std::vector<bp_op> ops_of(const Lowered& lowered) {
  std::vector<bp_op> ops;
  for (const bp_node& node : lowered.graph.nodes) ops.push_back(node.op);
  return ops;
}

TEST(Lowering, DropsWhatNoOutputNeeds) {
  GraphStorage graph;
  add_node(graph, BP_OP_EXP, {add_input(graph, {BP_F32, {2}})});
  add_constant(graph, {BP_F32, {2}});
  add_output(graph, add_node(graph, BP_OP_RELU, {add_input(graph, {BP_F32, {3}})}), BP_NONE);
  const Lowered lowered = lower_for_any_device(graph);
  EXPECT_THAT(ops_of(lowered), ElementsAre(BP_OP_RELU));
  EXPECT_THAT(lowered.inputs, ElementsAre(1));
  EXPECT_THAT(lowered.origins, ElementsAre(1));
  EXPECT_TRUE(lowered.constants.empty());
}

TEST(Lowering, GivesEachOutputANodeAndATensorOfItsOwn) {
  GraphStorage graph;
  const std::uint32_t x = add_input(graph, {BP_F32, {2}});
  const std::uint32_t y = add_node(graph, BP_OP_RELU, {x});
  for (const std::uint32_t output : {x, y, y}) add_output(graph, output, BP_NONE);
  add_output(graph, x, x);
  const Lowered lowered = lower_for_any_device(graph);
  EXPECT_THAT(ops_of(lowered), ElementsAre(BP_OP_RELU, BP_OP_RESHAPE, BP_OP_RESHAPE));
  EXPECT_THAT(lowered.outputs, ElementsAre(0, 1, 2));
}

TEST(Lowering, LetsNoEmptyTensorReachAPlugin) {
  GraphStorage graph;
  const std::uint32_t empty = add_input(graph, {BP_F32, {2, 0}});
  add_output(graph, add_node(graph, BP_OP_REDUCE_PROD, {empty}, {{BP_ATTR_AXES, {1}}}), BP_NONE);
  add_output(graph, add_node(graph, BP_OP_RELU, {empty}), BP_NONE);
  const Lowered lowered = lower_for_any_device(graph);
  EXPECT_THAT(ops_of(lowered), ElementsAre(BP_OP_FILL));
  EXPECT_THAT(lowered.graph.reals, ElementsAre(1.0));
  EXPECT_THAT(lowered.outputs, ElementsAre(0));
  EXPECT_TRUE(lowered.inputs.empty());
}

/// A graph of one node of the composite.
GraphStorage graph_of(bp_op op) {
  const bool is_scalar = bp_op_class_of(op) == BP_CLASS_OPTIMIZER;
  std::vector<TensorType> types(find_operator(op)->min_inputs,
                                {BP_F16, is_scalar ? Shape() : Shape{1, 2, 3, 3}});
  std::vector<Attribute> attributes;
  const TensorType bytes{BP_U8, {2, 2, 3, 3}}, byte{BP_U8, {}}, half{BP_F16, {}};
  if (op == BP_OP_QUANTIZE) types = {types[0], half, byte};
  if (op == BP_OP_DEQUANTIZE) types = {bytes, half, byte};
  if (op == BP_OP_QUANTIZED_MATMUL || op == BP_OP_QUANTIZED_CONV)
    types = {bytes, bytes, byte, byte};
  if (op == BP_OP_CACHED_ATTENTION || op == BP_OP_CACHE_UPDATE) types.back() = {BP_I64, {1}};
  if (op == BP_OP_ROTARY) types.assign(3, {BP_F16, {1, 2, 3, 4}});
  if (op == BP_OP_BATCH_NORM || op == BP_OP_BATCH_NORM_GRAD)
    std::fill(types.begin() + (op == BP_OP_BATCH_NORM ? 1 : 2), types.end(),
              TensorType{BP_F16, {2}});
  if (op == BP_OP_LAYER_NORM_GRAD || op == BP_OP_RMS_NORM_GRAD) types.back() = {BP_F16, {3}};
  if (op == BP_OP_UNPACK) {
    types = {bytes};
    attributes = {{BP_ATTR_BITS, {2}}};
  } else if (op == BP_OP_BLOCK_MATMUL) {
    types = {{BP_F16, {20}}, {BP_U8, {3, 2, 8}}, {BP_F16, {3, 2}}};
    attributes = {{BP_ATTR_BITS, {4}}, {BP_ATTR_BLOCK, {16}}};
  } else if (op == BP_OP_RECURRENT) {
    types = {{BP_F16, {2, 1, 12}}, {BP_F16, {12, 3}}, {BP_F16, {12}}, {BP_F16, {2, 1, 3}}};
    attributes = {{BP_ATTR_CELL, {BP_CELL_LSTM}}};
  }
  GraphStorage graph;
  for (const TensorType& type : types) add_input(graph, type);
  add_output(graph, add_node(graph, op, graph.inputs, attributes), BP_NONE);
  return graph;
}

TEST(Lowering, ExpandsEveryCompositeIntoPrimitivesOfTheFirstAbi) {
  const auto is_lacking = [](bp_op op) {
    return bp_op_is_composite(op) != 0 || bp_op_minor(op) > 0;
  };
  for (bp_op op = 1; op < 256; ++op) {
    if (bp_op_is_composite(op) == 0) continue;
    const GraphStorage graph = graph_of(op);
    const Lowered lowered = lower(graph, declining(is_lacking));
    EXPECT_TRUE(std::ranges::none_of(ops_of(lowered), is_lacking)) << op;
    EXPECT_EQ(type_of(lowered.graph, lowered.graph.outputs[0].tensor),
              type_of(graph, graph.outputs[0].tensor))
        << op;
  }
}

TEST(Lowering, ARecurrentLayerOfNoStepsGivesItsFirstState) {
  GraphStorage graph;
  for (const Shape& shape : {Shape{0, 1, 3}, {3, 3}, {3}, {1, 1, 3}})
    add_input(graph, {BP_F32, shape});
  const std::uint32_t y =
      add_node(graph, BP_OP_RECURRENT, graph.inputs, {{BP_ATTR_CELL, {BP_CELL_TANH}}});
  add_output(graph, y + 1, BP_NONE);
  const Lowered lowered = lower_for_any_device(graph);
  EXPECT_THAT(ops_of(lowered), ElementsAre(BP_OP_RESHAPE));
  EXPECT_THAT(lowered.inputs, ElementsAre(3));
}

TEST(Lowering, AHostCanAddACompositesExpansionButNotAPrimitives) {
  GraphStorage graph;
  const std::uint32_t x = add_input(graph, {BP_F32, {2}});
  EXPECT_THROW(add_expansion(graph, BP_OP_RELU, {x}, {}), Error);
  EXPECT_TRUE(graph.nodes.empty());
  const std::vector<std::uint32_t> made = add_expansion(graph, BP_OP_SOFTMAX, {x}, {});
  ASSERT_EQ(made.size(), 1U);
  EXPECT_EQ(graph.nodes[graph.tensors[made[0]].producer].op, BP_OP_DIV);
}

TEST(Lowering, ACompositesVerdictNamesThePartThatIsMissing) {
  GraphStorage graph;
  add_node(graph, BP_OP_GELU, {add_input(graph, {BP_F32, {2}})});
  const std::vector<bp_verdict> verdicts =
      judge_nodes(graph, declining([](bp_op op) { return op == BP_OP_GELU || op == BP_OP_ERF; }));
  EXPECT_EQ(verdicts.at(0).accepted, 0U);
  EXPECT_STREQ(verdicts.at(0).reason, "needs erf: no");
}

}  // namespace
}  // namespace backplane::core
