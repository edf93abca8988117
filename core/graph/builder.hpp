// The calls that grow a graph in which every node obeys its operator's rule. One that throws
// changes nothing.
#pragma once

#include <backplane/abi/graph_storage.hpp>

#include "graph/draft.hpp"

namespace backplane::core {

TensorType type_of(const GraphStorage& graph, std::uint32_t tensor);

std::uint32_t add_input(GraphStorage& graph, const TensorType& type);
std::uint32_t add_constant(GraphStorage& graph, const TensorType& type);

/// Gives the node's first output.
std::uint32_t add_node(GraphStorage& graph, bp_op op, TensorIds inputs,
                       Span<const Attribute> attributes = {});

/// `replaced` is the tensor of an input, or BP_NONE.
void add_output(GraphStorage& graph, std::uint32_t tensor, std::uint32_t replaced);

/// Such as "conv(float32[1, 3, 8, 8], float32[4, 3, 3, 3])".
std::string describe_node(const GraphStorage& graph, bp_op op, TensorIds inputs);

}  // namespace backplane::core
