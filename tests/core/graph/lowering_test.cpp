#include "graph/lowering.hpp"

#include <gmock/gmock.h>

#include "graph/builder.hpp"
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

TEST(Lowering, ExpandsEveryDeclinedCompositeIntoItsOwnOutputTypes) {
  const auto is_composite = [](bp_op op) { return find_operator(op)->expand != nullptr; };
  for (bp_op op = 1; op < 256; ++op) {
    if (find_operator(op) == nullptr || !is_composite(op)) continue;
    GraphStorage graph;
    const TensorType type{BP_F16, op >= BP_OP_SGD_STEP ? Shape() : Shape{1, 2, 3, 3}};
    const std::vector<std::uint32_t> inputs(find_operator(op)->fewest_inputs,
                                            add_input(graph, type));
    add_output(graph, add_node(graph, op, inputs), BP_NONE);
    const Lowered lowered = lower(graph, declining(is_composite));
    EXPECT_TRUE(std::ranges::none_of(ops_of(lowered), is_composite)) << op;
    EXPECT_EQ(type_of(lowered.graph, lowered.graph.outputs[0].tensor), type) << op;
  }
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
