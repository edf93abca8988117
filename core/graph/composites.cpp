#include "graph/composites.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#include "graph/expansion.hpp"

namespace backplane::core::composites {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Term reduce(bp_op op, Term x, std::int64_t axis = -1) {
  return x.apply(op, {{BP_ATTR_AXES, {axis}}});
}

Term root(Term x) { return x.apply(BP_OP_SQRT); }

Term select(const Expansion& e, Term condition, Term a, Term b) {
  return e.add(BP_OP_SELECT, {condition.id, a.id, b.id});
}

/// x, with `to` wherever it equals `from`.
Term swapping(const Expansion& e, Term x, double from, double to) {
  const Term matches = x.with(BP_OP_EQUAL, x.scalar(from));
  return select(e, matches, x.scalar(to), x);
}

Term less_maximum(const Expansion& e) {
  const Term x = e.wide(0);
  return x - reduce(BP_OP_REDUCE_MAX, x, e.node.integer(BP_ATTR_AXIS));
}

void normalize(Expansion& e, Term x) {
  Term y = x / root(reduce(BP_OP_REDUCE_MEAN, x * x) + e.node.real(BP_ATTR_EPSILON));
  if (e.input_count() > 1) y = y * e.wide(1);
  if (e.input_count() > 2) y = y + e.wide(2);
  e.give(y);
}

Term iota(const Expansion& e, const Shape& shape) {
  return e.add(BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, shape}});
}

/// `mask` is the position of that optional input.
Term scaled_and_masked(const Expansion& e, Term products, std::size_t mask) {
  Term scores = products * e.node.real(BP_ATTR_SCALE);
  if (e.input_count() > mask + 1) scores = select(e, e.input(mask + 1), scores, scores.scalar(0));
  return e.input_count() > mask ? scores + e.wide(mask) : scores;
}

Term softmax_or_zeros(const Expansion& e, Term scores) {
  const Term top = swapping(e, reduce(BP_OP_REDUCE_MAX, scores), -infinity, 0);
  const Term powers = (scores - top).apply(BP_OP_EXP);
  return powers / swapping(e, reduce(BP_OP_REDUCE_SUM, powers), 0, 1);
}

Term without_nan_if_asked(const Expansion& e, Term weights) {
  if (!e.node.flag(BP_ATTR_ZERO_NAN)) return weights;
  return select(e, weights.with(BP_OP_EQUAL, weights), weights, weights.scalar(0));
}

Term attention_scores(const Expansion& e, std::size_t mask = 3) {
  const Term q = e.wide(0);
  const Term scores =
      scaled_and_masked(e, q.with(BP_OP_MATMUL, e.wide(1), {{BP_ATTR_TRANSPOSE_B, {1}}}), mask);
  if (!e.node.flag(BP_ATTR_CAUSAL)) return scores;
  const Shape shape = scores.type().shape;
  const Term query = iota(e, {shape[2], 1});
  const Term key = iota(e, {shape[3]});
  return select(e, key.with(BP_OP_LESS_EQUAL, query), scores, scores.scalar(-infinity));
}

Term decayed_gradient(const Expansion& e, Term p) {
  const double decay = e.node.real(BP_ATTR_WEIGHT_DECAY);
  const Term g = e.wide(1);
  return decay == 0 ? g : g + p * decay;
}

Term moving_average(Term old, Term latest, double keep) {
  const Term kept = old * keep;
  return kept + latest * (1 - keep);
}

/// 1 - beta^step, without the cancellation that a beta near 1 would bring.
Term bias_correction(Term step, double beta) {
  return (step * std::log(beta)).apply(BP_OP_EXPM1).apply(BP_OP_NEG);
}

}  // namespace

void gelu(Expansion& e) {
  const Term x = e.wide(0);
  e.give(x * (((x * (1 / std::numbers::sqrt2)).apply(BP_OP_ERF) + 1) * 0.5));
}

void gelu_grad(Expansion& e) {
  using std::numbers::sqrt2;
  const Term x = e.wide(0);
  const Term cumulative = ((x * (1 / sqrt2)).apply(BP_OP_ERF) + 1) * 0.5;
  const Term density = (x * x * -0.5).apply(BP_OP_EXP) * (std::numbers::inv_sqrtpi / sqrt2);
  const Term slope = cumulative + x * density;
  e.give(e.wide(1) * slope);
}

void gelu_tanh(Expansion& e) {
  const Term x = e.wide(0);
  const Term inner = (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi);
  e.give(x * ((inner.apply(BP_OP_TANH) + 1) * 0.5));
}

void softmax(Expansion& e) {
  const Term powers = less_maximum(e).apply(BP_OP_EXP);
  e.give(powers / reduce(BP_OP_REDUCE_SUM, powers, e.node.integer(BP_ATTR_AXIS)));
}

void log_softmax(Expansion& e) {
  const Term x = less_maximum(e);
  const auto total = [&](Term terms) {
    return reduce(BP_OP_REDUCE_SUM, terms, e.node.integer(BP_ATTR_AXIS));
  };
  // The largest element's 1 stays out of the sum, where it would swallow small terms.
  const Term is_top = x.with(BP_OP_EQUAL, x.scalar(0));
  const Term rest = total(select(e, is_top, x.scalar(0), x.apply(BP_OP_EXP)));
  e.give(x - (rest + (total(is_top.cast(x.type().element)) + -1.0)).apply(BP_OP_LOG1P));
}

void layer_norm(Expansion& e) {
  const Term x = e.wide(0);
  normalize(e, x - reduce(BP_OP_REDUCE_MEAN, x));
}

void rms_norm(Expansion& e) { normalize(e, e.wide(0)); }

void attention(Expansion& e) {
  const Term weights = softmax_or_zeros(e, attention_scores(e));
  e.give(weights.with(BP_OP_MATMUL, e.wide(2)));
}

void attention_grad(Expansion& e) {
  const Term weights = softmax_or_zeros(e, attention_scores(e, 5)), dy = e.wide(4);
  const Term dweights = dy.with(BP_OP_MATMUL, e.wide(2), {{BP_ATTR_TRANSPOSE_B, {1}}});
  const Term dscores = weights * (dweights - reduce(BP_OP_REDUCE_SUM, dy * e.wide(3)));
  const double scale = e.node.real(BP_ATTR_SCALE);
  e.give(dscores.with(BP_OP_MATMUL, e.wide(1)) * scale);
  e.give(dscores.with(BP_OP_MATMUL, e.wide(0), {{BP_ATTR_TRANSPOSE_A, {1}}}) * scale);
  e.give(weights.with(BP_OP_MATMUL, dy, {{BP_ATTR_TRANSPOSE_A, {1}}}));
}

void masked_attention(Expansion& e) {
  const Term weights = without_nan_if_asked(e, attention_scores(e).apply(BP_OP_SOFTMAX));
  e.give(weights.with(BP_OP_MATMUL, e.wide(2)));
}

void cached_attention(Expansion& e) {
  const Shape q = e.node.input_type(0).shape, k = e.node.input_type(1).shape;
  // The heads of a group are the rows of one product, so no key is copied for each of them.
  const std::int64_t rows = q[1] / std::max<std::int64_t>(k[1], 1) * q[2];
  const Term grouped = e.wide(0).reshape({q[0], k[1], rows, q[3]});
  const Term products = grouped.with(BP_OP_MATMUL, e.wide(1), {{BP_ATTR_TRANSPOSE_B, {1}}});
  Term scores = scaled_and_masked(e, products.reshape({q[0], q[1], q[2], k[2]}), 4);

  Term lengths = e.input(3).reshape({q[0], 1, 1, 1});
  lengths = lengths.with(BP_OP_MAX, lengths.scalar(0));
  lengths = lengths.with(BP_OP_MIN, lengths.scalar(static_cast<double>(k[2])));
  Term ends = lengths;
  if (e.node.flag(BP_ATTR_CAUSAL))
    ends = (ends + iota(e, {q[2], 1})) + static_cast<double>(1 - q[2]);
  const Term is_seen = iota(e, {k[2]}).with(BP_OP_LESS, ends);
  scores = select(e, is_seen, scores, scores.scalar(-infinity));
  const Term weights =
      without_nan_if_asked(e, e.node.flag(BP_ATTR_ZERO_HIDDEN) ? softmax_or_zeros(e, scores)
                                                               : scores.apply(BP_OP_SOFTMAX));

  const Term is_valid = iota(e, {k[2], 1}).with(BP_OP_LESS, lengths);
  const Term all_values = e.wide(2);
  const Term values = select(e, is_valid, all_values, all_values.scalar(0));
  const Term y = weights.reshape({q[0], k[1], rows, k[2]}).with(BP_OP_MATMUL, values);
  e.give(y.reshape(e.node.output_type().shape));
}

void cache_update(Expansion& e) {
  const Shape shape = e.node.input_type(1).shape;
  const Term starts = e.input(2).reshape({shape[0], 1, 1, 1});
  const Term places = starts + iota(e, {shape[2], 1});
  // A negative index would count from the end.
  const Term is_early = places.with(BP_OP_LESS, places.scalar(0));
  const Term outside = places.scalar(static_cast<double>(e.node.output_type().shape[2]));
  const Term indices =
      select(e, is_early, outside, places).apply(BP_OP_BROADCAST, {{BP_ATTR_SHAPE, shape}});
  e.give(e.add(BP_OP_SCATTER_ELEMENTS,
               {e.input(0).id, indices.id, e.input(1).cast(e.node.output_type().element).id},
               {{BP_ATTR_AXIS, {2}}}));
}

void rotary(Expansion& e) {
  const Term x = e.wide(0);
  const std::int64_t half = x.type().shape[3] / 2;
  const Term turned = x.narrow(3, half, half)
                          .apply(BP_OP_NEG)
                          .with(BP_OP_CONCAT, x.narrow(3, 0, half), {{BP_ATTR_AXIS, {3}}});
  const Term straight = x * e.wide(1);
  e.give(straight + turned * e.wide(2));
}

void sgd_step(Expansion& e) {
  const Term p = e.wide(0);
  const Term g = decayed_gradient(e, p);
  const Term velocity = e.wide(2) * e.node.real(BP_ATTR_MOMENTUM) + g;
  e.give(p - e.wide(3) * velocity);
  e.give(velocity);
}

void adamw_step(Expansion& e) {
  const double beta1 = e.node.real(BP_ATTR_BETA1);
  const double beta2 = e.node.real(BP_ATTR_BETA2);
  const Term g = e.wide(1);
  const Term m = moving_average(e.wide(2), g, beta1);
  const Term v = moving_average(e.wide(3), g * g, beta2);
  const Term rate = e.wide(4);
  const Term step = e.wide(5);
  const Term spread = root(v / bias_correction(step, beta2)) + e.node.real(BP_ATTR_EPSILON);
  const Term change = m * (rate / bias_correction(step, beta1)) / spread;
  e.give(e.wide(0) * (rate * -e.node.real(BP_ATTR_WEIGHT_DECAY) + 1) - change);
  e.give(m);
  e.give(v);
}

void adadelta_step(Expansion& e) {
  const double rho = e.node.real(BP_ATTR_RHO);
  const double epsilon = e.node.real(BP_ATTR_EPSILON);
  const Term p = e.wide(0);
  const Term g = decayed_gradient(e, p);
  const Term v = moving_average(e.wide(2), g * g, rho);
  const Term u = e.wide(3);
  const Term d = g * root(u + epsilon) / root(v + epsilon);
  e.give(p - e.wide(4) * d);
  e.give(v);
  e.give(moving_average(u, d * d, rho));
}

}  // namespace backplane::core::composites
