// Makes the plans that a trainer runs.
#pragma once

#include "train/definition.hpp"
#include "train/device_state.hpp"
#include "train/optimizer.hpp"

namespace backplane::train {

enum class Work {
  step,      ///< Forward, backward and update.
  backward,  ///< Forward and backward, leaving the gradients in their buffers.
  update,    ///< From the gradients' buffers.
  evaluate
};

struct Recipe {
  bp_loss loss;
  bp_precision precision;
  UpdateRule rule;
};

/// A plan with its bindings.
struct Step {
  Plan plan;
  std::vector<bp_binding> inputs;
  std::vector<bp_binding> outputs;
  /// The position among the inputs of each tensor of the batch, which the caller binds.
  std::vector<std::size_t> batch_slots;
  std::int64_t classes = 0;  ///< 0 for a loss without labels.

  void run() const { plan.run(inputs, outputs); }
};

/// `batch` has the types of the network's inputs, then that of the target if the loss has one.
Step prepare_step(Work work, Span<const TensorType> batch, Definition& network,
                  const Recipe& recipe, const DeviceState& state);

}  // namespace backplane::train
