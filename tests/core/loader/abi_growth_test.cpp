// Plugins from before and after this release's headers.
#include <gmock/gmock.h>

#include "graph/builder.hpp"
#include "loader/table.hpp"
#include "runtime/abi_minor.hpp"

namespace backplane::core {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

/// An extension that was introduced with one function.
struct GrownExtension {
  std::uint32_t size;
  void (*first)();
  void (*added)();
};

constexpr std::size_t introduced = offsetof(GrownExtension, added);

void some_function() {}

TEST(AbiGrowth, AnExtensionIsReadAsFarAsItsSizeGoes) {
  for (const std::uint32_t size :
       {introduced, introduced + 4, sizeof(GrownExtension), std::size_t{4096}}) {
    const GrownExtension offered{size, some_function, some_function};
    GrownExtension copy{};
    ASSERT_TRUE(copy_extension(&offered, introduced, &copy, sizeof copy)) << size;
    EXPECT_EQ(copy.first, some_function);
    EXPECT_EQ(copy.added, size >= sizeof copy ? some_function : nullptr) << size;
  }
}

TEST(AbiGrowth, AnExtensionThatLacksAFunctionThatItMustHaveIsNotUsed) {
  for (const GrownExtension& offered : {GrownExtension{8, some_function, some_function},
                                        {introduced, nullptr, nullptr},
                                        {sizeof(GrownExtension), some_function, nullptr}}) {
    GrownExtension copy{};
    EXPECT_FALSE(copy_extension(&offered, introduced, &copy, sizeof copy));
  }
}

/// The operators that a plugin of that minor is shown, though it would accept any.
std::vector<bp_op> operators_shown(std::uint32_t minor, Lowered& lowered) {
  GraphStorage graph;
  const std::uint32_t x = graph.add_input({BP_F32, {1, 1, 2, 4}});
  const std::uint32_t q = add_node(graph, BP_OP_RELU, {x}, {});
  graph.outputs.push_back({add_node(graph, BP_OP_MASKED_ATTENTION, {q, x, x}, {}), BP_NONE});
  std::vector<bp_op> shown;
  const auto accept_all = [&](const bp_graph& asked, Span<bp_verdict> verdicts) {
    for (const NodeView node : GraphView(asked)) {
      shown.push_back(node.op());
      verdicts[node.index()].accepted = 1;
    }
  };
  lowered = lower(graph, within_abi_minor(minor, accept_all));
  return shown;
}

TEST(AbiGrowth, APluginNeverSeesAnOperatorFromAfterItsMinorAndGetsItsExpansion) {
  Lowered lowered;
  EXPECT_THAT(operators_shown(1, lowered), ElementsAre(BP_OP_RELU, BP_OP_MASKED_ATTENTION));
  EXPECT_THAT(operators_shown(0, lowered), Not(Contains(BP_OP_MASKED_ATTENTION)));
  EXPECT_GT(lowered.graph.nodes.size(), 2U);
  for (const bp_node& node : lowered.graph.nodes) EXPECT_NE(node.op, BP_OP_MASKED_ATTENTION);
  for (const bp_verdict& verdict : lowered.verdicts) EXPECT_EQ(verdict.accepted, 1U);
}

}  // namespace
}  // namespace backplane::core
