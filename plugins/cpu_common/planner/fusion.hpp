// Finds the nodes that can be computed in one pass over memory.
#pragma once

#include "operators/operators.hpp"
#include "planner/values.hpp"

namespace backplane::cpu {

bool is_elementwise(bp_op op);

/// Adds one step for an elementwise node and the elementwise nodes that follow from it.
void lower_chain(Values& values, NodeView first);

/// Extends the epilogue of a float32 product, which is to write `tensor` to `result`, by the nodes
/// that add a bias along `column_axis`, add a residual, or apply an activation. Marks them done,
/// and returns the tensor that `result` then holds.
std::uint32_t absorb_epilogue(Values& values, std::uint32_t tensor, const View& result,
                              std::size_t column_axis, Epilogue& epilogue);

}  // namespace backplane::cpu
