#pragma once

#include <backplane/host/graph.hpp>
#include <string_view>

namespace backplane::nn {

/// numpy.einsum as transposes, sums and matrix products, taking the operands from left to right.
Value einsum(std::string_view equation, Values operands);

}  // namespace backplane::nn
