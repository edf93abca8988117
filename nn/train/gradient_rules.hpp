#pragma once

#include <backplane/host/operators.hpp>
#include <vector>

namespace backplane::train {

/// One node of the forward pass, as its gradient rule sees it.
struct Backward {
  NodeView node;         ///< Of a copy of the graph, since the graph itself grows meanwhile.
  std::vector<Value> x;  ///< The inputs.
  Value y;               ///< The first output.
  Value dy;              ///< The gradient with respect to y.
};

/// Gives the gradient for each input, in the input's own type. An input at the end that is left
/// out, or one given an empty Value, has none. Preparing a plan drops those that nobody reads.
using Gradients = std::vector<Value>;
using Rule = Gradients (*)(const Backward&);

/// Each gives null for a node that it has no rule for.
Rule elementwise_rule(NodeView node);
Rule movement_rule(NodeView node);
Rule reduction_rule(NodeView node);
Rule network_rule(NodeView node);

/// The first `count` outputs of the node that makes `first`.
Gradients outputs_of(Value first, std::size_t count);
Value filled(bp_builder graph, const TensorType& type, double value);
Value zeros_like(Value x);
/// Each element's own position along the axis.
Value positions(bp_builder graph, const Shape& shape, std::int64_t axis);
/// x where the condition holds and 0 elsewhere, and the reverse.
Value only_where(Value condition, Value x);
Value except_where(Value condition, Value x);
Value reverse(Value x, Ints axes);
/// Zeros of that type, with the updates added at the indices as SCATTER_ELEMENTS does.
Value add_at(const TensorType& type, Value indices, Value updates, std::int64_t axis);
Value softmax_gradient(Value y, Value dy, std::int64_t axis);
/// The reverse of broadcasting: sums x down to a shape that broadcasts to its own.
Value sum_to(Value x, const Shape& shape);

}  // namespace backplane::train
