#pragma once

#include <backplane/train/trainer.h>

#include <backplane/host/graph.hpp>
#include <vector>

namespace backplane::train {

/// An optimizer's settings, checked and with the defaults filled in.
class UpdateRule {
 public:
  explicit UpdateRule(const bp_trainer_options& options);

  /// As checkpoints spell it.
  const char* name() const { return name_; }
  /// The tensors that it keeps for each weight. All start as zeros.
  const std::vector<const char*>& state_names() const { return state_names_; }
  double first_rate() const { return first_rate_; }
  /// A gradient's magnitude must be below this, or its square would spoil the state.
  float gradient_limit() const;

  /// The gradients, scaled down together if their norm is past the limit.
  std::vector<Value> clipped(Values gradients) const;
  /// The first of the new weight and its new state.
  Value add_update(Value weight, Value gradient, Values state, Value rate, Value step) const;

 private:
  bp_op op_ = 0;
  const char* name_ = nullptr;
  std::vector<const char*> state_names_;
  std::vector<Setting> settings_;
  double first_rate_ = 0;
  double max_norm_;
};

void check_rate(double rate);

}  // namespace backplane::train
