#include "planner/values.hpp"

#include "device/constant.hpp"

namespace backplane::cpu {
namespace {

/// The node's result, if it is another view of its input `x`.
std::optional<View> view_made_by(NodeView node, const View& x) {
  switch (node.op()) {
    case BP_OP_RESHAPE: return x.reshaped(node.ints(BP_ATTR_SHAPE));
    case BP_OP_TRANSPOSE: return x.transposed(node.ints(BP_ATTR_AXES));
    case BP_OP_BROADCAST: return x.broadcast(node.ints(BP_ATTR_SHAPE));
    case BP_OP_SLICE:
      return x.sliced(node.ints(BP_ATTR_STARTS), node.ints(BP_ATTR_SHAPE),
                      node.ints(BP_ATTR_STRIDES));
    default: return std::nullopt;
  }
}

View filled(Schedule& schedule, NodeView node) {
  const TensorType type = node.output_type();
  const View value = is_float(type.element)
                         ? schedule.real(type.element, node.real(BP_ATTR_VALUE))
                         : schedule.integer(type.element, node.integer(BP_ATTR_VALUE));
  return value.broadcast(type.shape);
}

}  // namespace

Values::Values(Schedule& schedule, GraphView graph, Span<kit::Constant* const> constants)
    : schedule_(schedule),
      graph_(graph),
      views_(graph.tensor_count()),
      readers_(graph.tensor_count()),
      is_output_(graph.tensor_count()),
      is_done_(graph.node_count()) {
  for (const NodeView node : graph) {
    for (const std::uint32_t tensor : node.inputs()) {
      std::vector<std::uint32_t>& readers = readers_[tensor];
      if (readers.empty() || readers.back() != node.index()) readers.push_back(node.index());
    }
  }
  for (std::uint32_t i = 0; i < graph.output_count(); ++i)
    is_output_[graph.output(i).tensor] = true;

  for (std::uint32_t i = 0; i < graph.inputs().size(); ++i) {
    define(graph.inputs()[i], schedule.input(i, graph.type(graph.inputs()[i])));
  }
  for (std::size_t i = 0; i < constants.size(); ++i) {
    define(graph.constants()[i], schedule.constant(static_cast<Constant&>(*constants[i])));
  }
  for (const NodeView node : graph) {
    if (node.op() != BP_OP_FILL) continue;
    mark_done(node.index());
    define(node.outputs()[0], filled(schedule, node));
  }
}

void Values::define(std::uint32_t tensor, const View& view) {
  views_[tensor] = view;
  for (std::vector<std::uint32_t> fresh{tensor}; !fresh.empty();) {
    const std::uint32_t source = fresh.back();
    fresh.pop_back();
    for (const std::uint32_t reader : readers_[source]) {
      const NodeView node = graph_.node(reader);
      if (is_done(reader)) continue;
      if (const std::optional<View> made = view_made_by(node, views_[source])) {
        mark_done(reader);
        views_[node.outputs()[0]] = *made;
        fresh.push_back(node.outputs()[0]);
      }
    }
  }
}

}  // namespace backplane::cpu
