// Finds layer and RMS normalization over the last axis, and then its scale and bias.
#include "passes/rules.hpp"

namespace backplane::nn {
namespace {

bool is_row_mean(Term term) {
  return term.is(BP_OP_REDUCE_MEAN) &&
         term.ints(BP_ATTR_AXES) == Shape{std::int64_t(term.rank()) - 1};
}

/// x / root, where root is sqrt(mean(x x) + epsilon).
Term match_quotient(Rewriter& rewriter, Term x, Term root) {
  if (!root.is(BP_OP_SQRT) || !root[0].is(BP_OP_ADD)) return {};
  const std::size_t side = root[0][0].uniform() ? 0 : 1;
  const std::optional<double> epsilon = root[0][side].uniform();
  const Term power = root[0][1 - side];
  if (!(epsilon > 0 && epsilon <= 1) || !is_row_mean(power)) return {};
  const Term square = power[0];
  if (!square.is(BP_OP_MUL) || square[0] != x || square[1] != x) return {};
  const bool is_centred = x.is(BP_OP_SUB) && is_row_mean(x[1]) && x[1][0] == x[0];
  return rewriter.add(is_centred ? BP_OP_LAYER_NORM : BP_OP_RMS_NORM, {is_centred ? x[0] : x},
                      {{BP_ATTR_EPSILON, *epsilon}});
}

/// The norm with one more input, if the other operand is a vector along its last axis.
Term absorb(Rewriter& rewriter, Term norm, Term vector) {
  const std::int64_t width = norm.shape().back();
  if (vector.rank() == 0 || vector.rank() > norm.rank() || vector.shape().back() != width ||
      vector.type().count() != width) {
    return {};
  }
  const Term flat = rewriter.reshape(vector, {width});
  return norm.arity() == 1 ? rewriter.add_like(norm, {norm[0], flat})
                           : rewriter.add_like(norm, {norm[0], norm[1], flat});
}

Term match_operands(Rewriter& rewriter, bp_op op, Term a, Term b) {
  if (op == BP_OP_ADD) {
    return a.is(BP_OP_LAYER_NORM) && a.arity() == 2 ? absorb(rewriter, a, b) : Term();
  }
  if (b.is(BP_OP_DIV) && b[0].uniform() == 1) return match_quotient(rewriter, a, b[1]);
  const bool is_norm = a.is(BP_OP_LAYER_NORM) || a.is(BP_OP_RMS_NORM);
  return is_norm && a.arity() == 1 ? absorb(rewriter, a, b) : Term();
}

}  // namespace

Term recognize_norm(Rewriter& rewriter, Term term) {
  if (term.is(BP_OP_DIV)) return match_quotient(rewriter, term[0], term[1]);
  if (!term.is(BP_OP_MUL) && !term.is(BP_OP_ADD)) return {};
  const Term found = match_operands(rewriter, term.op(), term[0], term[1]);
  return found ? found : match_operands(rewriter, term.op(), term[1], term[0]);
}

}  // namespace backplane::nn
