// Finds the sums of weighted gathers that stand for resizing along one axis.
#pragma once

#include <backplane/kit/plan/planner.hpp>

namespace backplane::kit {

/// Vectors with an element for each position along the axis of the result: i64, and float32.
struct Tap {
  View indices, weights;
};

struct Interpolation {
  std::size_t axis;
  std::vector<Tap> taps;
  Epilogue nodes;  ///< For Planner::define_fused.
};

namespace detail {

/// If the term is weights times a gather like `first`, adds its two nodes to `nodes`.
inline std::optional<Tap> tap_of(Planner& planner, std::uint32_t term, NodeView first,
                                 std::vector<std::uint32_t>& nodes) {
  const auto maker = [&](std::uint32_t tensor, bp_op op) -> std::optional<NodeView> {
    if (planner.is_ready(tensor)) return std::nullopt;
    const NodeView node = planner.producer(tensor);
    const bool fits = node.op() == op && node.output_type() == first.output_type();
    return fits && planner.sole_reader(tensor) ? std::optional(node) : std::nullopt;
  };
  const std::optional<NodeView> product = maker(term, BP_OP_MUL);
  const auto axis = static_cast<std::size_t>(first.integer(BP_ATTR_AXIS));
  for (std::size_t side = 0; product && side < 2; ++side) {
    const std::optional<NodeView> gather = maker(product->inputs()[side], BP_OP_GATHER);
    if (!gather || gather->inputs()[0] != first.inputs()[0] ||
        gather->integer(BP_ATTR_AXIS) != first.integer(BP_ATTR_AXIS) ||
        gather->input_type(1) != TensorType{BP_I64, {first.output_type().shape[axis]}} ||
        !planner.is_ready(gather->inputs()[1]) || !planner.is_ready(product->inputs()[1 - side])) {
      continue;
    }
    const View all = planner.operand(*product, 1 - side).broadcast(first.output_type().shape);
    const View weights{
        {all.element, {all.shape[axis]}, {all.strides[axis]}}, all.storage, all.offset};
    if (all.element != BP_F32 || all.distinct_count() != weights.distinct_count()) continue;
    nodes.insert(nodes.end(), {gather->index(), product->index()});
    return Tap{planner.operand(*gather, 1), weights};
  }
  return std::nullopt;
}

}  // namespace detail

/// The sum of two to `max_taps` terms in float32 that starts with this GATHER, whose source need
/// not be in memory yet.
inline std::optional<Interpolation> match_interpolation(Planner& planner, NodeView gather,
                                                        std::size_t max_taps) {
  const std::optional<NodeView> product = planner.sole_reader(gather.outputs()[0]);
  if (!product || gather.output_type().element != BP_F32 || gather.input_type(1).rank() != 1 ||
      gather.input_type(1).count() < 2) {
    return std::nullopt;
  }
  Interpolation found{
      static_cast<std::size_t>(gather.integer(BP_ATTR_AXIS)), {}, Epilogue::after(*product)};
  Epilogue& sum = found.nodes;
  for (std::optional<Tap> tap = detail::tap_of(planner, sum.result, gather, sum.nodes); tap;) {
    found.taps.push_back(*tap);
    const std::optional<NodeView> add = planner.sole_reader(sum.result);
    if (found.taps.size() == max_taps || !add || add->op() != BP_OP_ADD ||
        add->inputs()[0] == add->inputs()[1]) {
      break;
    }
    tap = detail::tap_of(planner, sum.other_input(*add), gather, sum.nodes);
    if (tap) sum.pass(*add);
  }
  return found.taps.size() < 2 ? std::nullopt : std::optional(found);
}

}  // namespace backplane::kit
