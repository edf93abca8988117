#pragma once

#include "passes/rewriter.hpp"

namespace backplane::nn {

/// The one value of matrices up to their diagonal, and the one after it.
struct Triangles {
  double lower, upper;
};

/// Of an expression that is computed from the positions on its last two axes, as a causal mask is.
/// The matrices themselves, which grow with the square of a sequence, are never worked out.
std::optional<Triangles> triangles_of(Rewriter& rewriter, Expr matrices);

}  // namespace backplane::nn
