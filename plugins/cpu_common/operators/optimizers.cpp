#include "operators/formula.hpp"
#include "operators/operators.hpp"
#include "scalar/arithmetic.hpp"

namespace backplane::cpu {
namespace {

/// The gradient with the weight decay added.
Term decayed(NodeView node, Term g, Term p) {
  const double decay = node.real(BP_ATTR_WEIGHT_DECAY);
  return decay == 0 ? g : g + decay * p;
}

Term blend(double kept, Term old, Term fresh) { return kept * old + (1 - kept) * fresh; }

std::vector<Term> sgd(NodeView node, Span<const Term> in) {
  const Term p = in[0], g = in[1], rate = in[3];
  const Term velocity = node.real(BP_ATTR_MOMENTUM) * in[2] + decayed(node, g, p);
  return {p - rate * velocity, velocity};
}

std::vector<Term> adadelta(NodeView node, Span<const Term> in) {
  const double rho = node.real(BP_ATTR_RHO), epsilon = node.real(BP_ATTR_EPSILON);
  const Term p = in[0], g = decayed(node, in[1], p), rate = in[4];
  const Term v = blend(rho, in[2], g * g);
  const Term delta = g * sqrt(in[3] + epsilon) / sqrt(v + epsilon);
  const Term u = blend(rho, in[3], delta * delta);
  return {p - rate * delta, v, u};
}

/// What AdamW derives from its rate and step: the share of p that is kept, the step's size, and
/// the correction of v. In float32, 1 - BETA2^step would lose half of its digits.
std::vector<View> adamw_factors(Schedule& schedule, NodeView node, Span<const View> inputs) {
  Formula formula(schedule, {});
  const Term rate = formula.cast(formula.load(inputs[4]), BP_F64);
  const Term step = formula.cast(formula.load(inputs[5]), BP_F64);
  const auto correction = [&](bp_attr beta) {
    return 1 - formula.apply(BP_OP_POW, {formula.number(node.real(beta), step), step});
  };
  std::vector<View> factors;
  for (const Term factor :
       {1 - node.real(BP_ATTR_WEIGHT_DECAY) * rate, rate / correction(BP_ATTR_BETA1),
        formula.number(1, step) / correction(BP_ATTR_BETA2)}) {
    factors.push_back(schedule.allocate(arithmetic_element(inputs[0].element), {}));
    formula.store(factor, factors.back());
  }
  formula.emit("optimizer factors");
  return factors;
}

std::vector<Term> adamw(NodeView node, Span<const Term> in) {
  const Term p = in[0], g = in[1], kept = in[4], size = in[5], correction = in[6];
  const Term m = blend(node.real(BP_ATTR_BETA1), in[2], g);
  const Term v = blend(node.real(BP_ATTR_BETA2), in[3], g * g);
  return {p * kept - size * m / (sqrt(v * correction) + node.real(BP_ATTR_EPSILON)), m, v};
}

}  // namespace

std::vector<View> optimize(Schedule& schedule, NodeView node, Span<const View> inputs) {
  const View& p = inputs[0];
  std::vector<View> operands(inputs.begin(), inputs.end());
  if (node.op() == BP_OP_ADAMW_STEP) {
    operands.resize(4);
    for (const View& factor : adamw_factors(schedule, node, inputs)) operands.push_back(factor);
  }
  Formula formula(schedule, p.shape);
  std::vector<Term> terms;
  for (const View& operand : operands) {
    terms.push_back(formula.cast(formula.load(operand), arithmetic_element(p.element)));
  }
  const auto rule =
      node.op() == BP_OP_SGD_STEP ? sgd : (node.op() == BP_OP_ADAMW_STEP ? adamw : adadelta);
  std::vector<View> results;
  for (const Term term : rule(node, terms)) {
    results.push_back(schedule.allocate(p.element, p.shape));
    formula.store(term, results.back());
  }
  formula.emit("optimizer");
  return results;
}

}  // namespace backplane::cpu
