#pragma once

#include <backplane/abi/graph_view.hpp>
#include <vector>

namespace backplane::nn {

/// Nodes that run as one plan.
struct Part {
  std::uint32_t device = 0;
  std::vector<std::uint32_t> nodes;
  /// The tensors that it reads from outside, apart from constants and scalars.
  std::vector<std::uint32_t> inputs;
  /// Those that it makes for later parts, or as outputs of the graph.
  std::vector<std::uint32_t> outputs;
};

/// A scalar belongs to no part: each part that reads it has its own.
bool is_scalar_fill(NodeView node);

/// Groups the nodes into few parts, in an order in which they can run. `devices` has one entry for
/// each node, which is BP_NONE to leave the node out.
std::vector<Part> partition(GraphView graph, Span<const std::uint32_t> devices, TensorIds outputs);

}  // namespace backplane::nn
