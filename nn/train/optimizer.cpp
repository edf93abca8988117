#include "train/optimizer.hpp"

#include <backplane/host/boundary.hpp>
#include <cfloat>
#include <cmath>

#include "train/gradient_rules.hpp"

namespace backplane::train {
namespace {

void require_size(double value, const char* name) {
  if (!(value >= 0 && value <= FLT_MAX)) {
    fail(BP_INVALID_ARGUMENT, "the ", name, " must be finite, and not negative");
  }
}

void require_share(double value, const char* name) {
  if (!(value >= 0 && value < 1)) {
    fail(BP_INVALID_ARGUMENT, "the ", name, " must be at least 0 and below 1");
  }
}

}  // namespace

void check_rate(double rate) { require_size(rate, "learning rate"); }

UpdateRule::UpdateRule(const bp_trainer_options& options) : max_norm_(options.max_gradient_norm) {
  require_size(max_norm_, "gradients' largest norm");
  check_rate(options.rate);
  require_size(options.weight_decay, "weight decay");
  require_size(options.epsilon, "optimizer's epsilon");
  require_share(options.momentum, "momentum");
  require_share(options.beta2, "optimizer's beta2");
  const auto or_default = [&](double value, double usual) {
    return value == 0 && (options.flags & BP_TRAINER_EXACT) == 0 ? usual : value;
  };
  switch (options.optimizer) {
    case BP_OPTIMIZER_SGD:
      op_ = BP_OP_SGD_STEP;
      name_ = "sgd";
      state_names_ = {"momentum_buffer"};
      first_rate_ = or_default(options.rate, 0.01);
      settings_ = {{BP_ATTR_MOMENTUM, options.momentum}};
      break;
    case BP_OPTIMIZER_ADAMW:
      op_ = BP_OP_ADAMW_STEP;
      name_ = "adamw";
      state_names_ = {"exp_avg", "exp_avg_sq"};
      first_rate_ = or_default(options.rate, 0.001);
      settings_ = {{BP_ATTR_BETA1, or_default(options.momentum, 0.9)},
                   {BP_ATTR_BETA2, or_default(options.beta2, 0.999)},
                   {BP_ATTR_EPSILON, or_default(options.epsilon, 1e-8)}};
      break;
    case BP_OPTIMIZER_ADADELTA:
      op_ = BP_OP_ADADELTA_STEP;
      name_ = "adadelta";
      state_names_ = {"square_avg", "acc_delta"};
      first_rate_ = or_default(options.rate, 1);
      settings_ = {{BP_ATTR_RHO, or_default(options.momentum, 0.9)},
                   {BP_ATTR_EPSILON, or_default(options.epsilon, 1e-6)}};
      break;
    default: core::refuse_unknown(options.optimizer, "optimizer");
  }
  if (op_ != BP_OP_SGD_STEP && or_default(options.epsilon, 1) < FLT_MIN) {
    fail(BP_INVALID_ARGUMENT, "the epsilon of ", name_,
         " must be above 0 in float32, or a gradient of 0 gives NaN");
  }
  settings_.emplace_back(BP_ATTR_WEIGHT_DECAY, options.weight_decay);
}

float UpdateRule::gradient_limit() const { return op_ == BP_OP_SGD_STEP ? INFINITY : 1e19F; }

std::vector<Value> UpdateRule::clipped(Values gradients) const {
  std::vector<Value> result(gradients.begin(), gradients.end());
  if (max_norm_ == 0) return result;
  std::vector<Value> squares;
  for (const Value gradient : gradients) {
    squares.push_back(reshape(sum_to(gradient * gradient, {}), {1}));
  }
  const Value norm = sqrt(sum_to(concatenate(squares, 0), {}));
  const Value factor = minimum(max_norm_ / (norm + 1e-6), scalar_like(norm, 1));
  for (Value& gradient : result) gradient = gradient * factor;
  return result;
}

Value UpdateRule::add_update(Value weight, Value gradient, Values state, Value rate,
                             Value step) const {
  std::vector<Value> inputs{weight, gradient};
  inputs.insert(inputs.end(), state.begin(), state.end());
  inputs.push_back(rate);
  if (op_ == BP_OP_ADAMW_STEP) inputs.push_back(step);
  return node(op_, inputs, settings_);
}

}  // namespace backplane::train
