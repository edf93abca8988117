// The expansions of a batch norm, and of the gradients of all norms.
#include "graph/composites.hpp"
#include "graph/expansion.hpp"

namespace backplane::core::composites {
namespace {

/// The axis of x along which a norm's scale runs.
class Channels {
 public:
  Channels(const Shape& x, std::size_t axis)
      : spread_(Shape::filled(x.size(), 1)), count_(x[axis]) {
    spread_[axis] = count_;
    for (std::size_t other = 0; other < x.size(); ++other) {
      if (other == axis) continue;
      others_.push_back(static_cast<std::int64_t>(other));
      samples_ *= static_cast<double>(x[other]);
    }
  }

  /// A vector in the shape in which it broadcasts to x.
  Term spread(Term vector) const { return vector.reshape(spread_); }
  /// A vector of the reductions over all other axes.
  Term reduce(bp_op op, Term x) const {
    return x.apply(op, {{BP_ATTR_AXES, others_}}).reshape({count_});
  }
  double samples() const { return samples_; }

 private:
  Shape spread_, others_;
  std::int64_t count_;
  double samples_ = 1;
};

Term inverse_deviation(const Expansion& e, Term variance) {
  const Term deviation = (variance + e.node.real(BP_ATTR_EPSILON)).apply(BP_OP_SQRT);
  return variance.scalar(1) / deviation;
}

void row_norm_gradients(Expansion& e, bool centres) {
  const auto mean = [](Term x) { return x.apply(BP_OP_REDUCE_MEAN, {{BP_ATTR_AXES, {-1}}}); };
  const Term x = e.wide(0), dy = e.wide(1);
  const Term centred = centres ? x - mean(x) : x;
  const Term inverse = inverse_deviation(e, mean(centred * centred));
  const Term normal = centred * inverse, scaled = dy * e.wide(2);
  const Term dx = scaled - normal * mean(scaled * normal);
  e.give((centres ? dx - mean(scaled) : dx) * inverse);

  const Channels channels(x.type().shape, x.type().rank() - 1);
  e.give(channels.reduce(BP_OP_REDUCE_SUM, dy * normal));
  if (centres) e.give(channels.reduce(BP_OP_REDUCE_SUM, dy));
}

}  // namespace

void batch_norm(Expansion& e) {
  const Term x = e.wide(0);
  const Channels channels(x.type().shape, 1);
  const Term mean = channels.reduce(BP_OP_REDUCE_MEAN, x);
  const Term centred = x - channels.spread(mean);
  const Term variance = channels.reduce(BP_OP_REDUCE_MEAN, centred * centred);
  const Term inverse = inverse_deviation(e, variance);
  const Term scaled = centred * channels.spread(inverse * e.wide(1));
  e.give(scaled + channels.spread(e.wide(2)));
  e.give(mean);
  e.give(variance);
}

void batch_norm_grad(Expansion& e) {
  const Term x = e.wide(0), dy = e.wide(1);
  const Channels channels(x.type().shape, 1);
  const double share = 1 / channels.samples();
  const Term inverse = inverse_deviation(e, e.wide(4));
  const Term centred = x - channels.spread(e.wide(3));
  const Term dscale = channels.reduce(BP_OP_REDUCE_SUM, dy * centred) * inverse;
  const Term dbias = channels.reduce(BP_OP_REDUCE_SUM, dy);
  const Term slope = channels.spread(dscale * inverse * share);
  const Term level = channels.spread(dbias * share), gain = channels.spread(inverse * e.wide(2));
  const Term trend = centred * slope + level;
  e.give((dy - trend) * gain);
  e.give(dscale);
  e.give(dbias);
}

void layer_norm_grad(Expansion& e) { row_norm_gradients(e, true); }

void rms_norm_grad(Expansion& e) { row_norm_gradients(e, false); }

}  // namespace backplane::core::composites
