// Each of these gives a cheaper equal of a term, or no term.
#pragma once

#include "passes/rewriter.hpp"

namespace backplane::nn {

/// Identities of arithmetic, and of operators that only move elements.
Term apply_algebra(Rewriter& rewriter, Term term);

Term recognize_gelu(Rewriter& rewriter, Term term);
Term recognize_norm(Rewriter& rewriter, Term term);
Term recognize_attention(Rewriter& rewriter, Term term);

/// A term as a number times another term.
struct Scaled {
  double factor;
  Term core;
};

/// Takes off multiplications and divisions by scalars.
Scaled split_factor(Term term);

}  // namespace backplane::nn
