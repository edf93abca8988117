#pragma once

#include <backplane/host/graph.hpp>

namespace backplane::train {

/// A loss in a graph, and where its backward pass starts.
struct Objective {
  Value loss;                ///< A float32 scalar.
  Value scores;              ///< The model's tensor that the loss was computed from.
  Value gradient;            ///< Of the loss with respect to the scores.
  Value accuracy;            ///< A float32 scalar, for a loss that has labels.
  std::int64_t classes = 0;  ///< 0 unless the target holds their numbers.
};

/// The mean over the labels that name a class. The output holds logits, or comes from a softmax
/// or its logarithm. Its classes lie along the last axis, or else along axis 1. Labels of the
/// output's own shape are probabilities. `class_weights` is an optional vector.
Objective cross_entropy(Value output, Value labels, Value class_weights);

Objective mean_squared_error(Value output, Value target);

/// For a model that computes its own loss: the mean of the output.
Objective mean_of_output(Value output);

}  // namespace backplane::train
