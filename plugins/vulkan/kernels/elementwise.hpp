#pragma once

#include <backplane/kit/plan/number.hpp>

#include "kernels/layout.hpp"

namespace backplane::vulkan {

using kit::Number;

/// What elementwise.comp computes. Its values are numbered: the leaves, and from max_chain_leaves
/// on the nodes. The last node is the result, or without any the first leaf.
struct FusedElementwise {
  struct Leaf {
    View view;  ///< Of the result's shape; absent for a number.
    Number number = {};
  };
  struct Expr {
    bp_op op;
    std::uint32_t operands[3];
    bp_element round_to;  ///< Or 0.
  };

  bp_element element;  ///< That it is computed in: float32, float64, int64 or uint64.
  std::vector<Leaf> leaves = {};
  std::vector<Expr> exprs = {};
};

/// Whether the operator's code is so long that it has a kernel to itself.
bool is_long_function(bp_op op, bp_element computed_in);

/// The step's operands are max_chain_leaves leaves, and y.
Dispatch evaluate(const FusedElementwise& code, const View& y);

/// Converts as CAST does, with `from` as the one leaf. Along a padded axis `to` is longer, by
/// zeros; it is then dense, with that axis innermost and a multiple of four.
Dispatch conversion(View from, View to, std::size_t padded_axis = BP_NONE);

}  // namespace backplane::vulkan
