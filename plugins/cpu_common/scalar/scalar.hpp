// Kernels for the types and functions that models spend no time in. All plugins share one build.
#pragma once

#include "kernels/kernels.hpp"

namespace backplane::cpu {

/// The operator on float32, float64, int64 or bool, in its vector form if it has one. Null if it
/// is not elementwise, or does not take that type.
Map find_map(bp_op op, bp_element element);

Map find_cast(bp_element from, bp_element to);

/// For float32, float64 or int64. Only float32 takes an activation.
Multiply find_multiply(bp_element element);

}  // namespace backplane::cpu
