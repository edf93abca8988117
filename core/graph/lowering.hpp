#pragma once

#include <backplane/abi/graph_storage.hpp>
#include <functional>

namespace backplane::core {

/// A host's graph in the form that <backplane/abi/graph.h> promises to a plugin. It may have no
/// output left, and then no node either.
struct Lowered {
  GraphStorage graph;
  /// For each of its inputs, constants and outputs, the position of the host's that it stands for.
  std::vector<std::uint32_t> inputs;
  std::vector<std::uint32_t> constants;
  std::vector<std::uint32_t> outputs;
  /// For each of its nodes, the host's node that it comes from, or BP_NONE.
  std::vector<std::uint32_t> origins;
  /// For each of its nodes. No composite is declined.
  std::vector<bp_verdict> verdicts;
};

/// Fills one verdict, zeroed before, for each node.
using Judge = std::function<void(const bp_graph&, Span<bp_verdict>)>;

/// Drops what no output needs and all that is empty, and expands the composites that are declined.
Lowered lower(const GraphStorage& graph, const Judge& judge);

/// One verdict for each node of the host's graph, whether an output needs it or not.
std::vector<bp_verdict> judge_nodes(const GraphStorage& graph, const Judge& judge);

}  // namespace backplane::core
