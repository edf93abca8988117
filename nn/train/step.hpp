// Makes the plans that a trainer runs.
#pragma once

#include "ir/checks.hpp"
#include "train/definition.hpp"
#include "train/device_state.hpp"
#include "train/optimizer.hpp"

namespace backplane::train {

enum class StepKind {
  backward,  ///< Forward and backward, leaving the gradients in their buffer.
  update,    ///< From the gradients' buffer.
  judge,     ///< Finds the fault, if any, of gradients that the host has changed there.
  scale,     ///< Multiplies the gradients there.
  /// Forward, backward and update, for a host that does not wait between them. After a fault the
  /// device itself keeps the old weights, state and counters.
  guarded_step,
  evaluate
};

struct StepOptions {
  bp_loss loss;
  bp_precision precision;
  UpdateRule rule;
  std::vector<float> class_weights;
  bool scales_loss;
};

/// A plan with its bindings.
struct Step {
  Plan plan;
  std::vector<bp_binding> inputs;
  std::vector<bp_binding> outputs;
  /// The position among the inputs of each tensor of the batch, which the caller binds.
  std::vector<std::size_t> batch_slots;
  /// Of a guarded step: the Fault of the latest run that had one.
  Buffer fault;
  nn::Checks checks;
  /// Theirs, if there are any. A guarded step keeps that of the same run as `fault`.
  Buffer report;
  std::int64_t classes = 0;  ///< 0 unless the target holds their numbers.
  bool has_soft_labels = false;

  /// Adds the time of each kernel to `spans`, unless that is null.
  void run(std::vector<ProfileSpan>* spans = nullptr) const;
  /// Waits for the report, and throws if a check has failed.
  void verify_report(const Queue& queue) const;
  /// The error for a run that gave this fault.
  FaultyPass failure(Fault cause, const Queue& queue, const std::string& when) const;
};

/// Thrown for a plan that this device cannot run, though another might.
struct Declined : Error {
  using Error::Error;
};

/// `batch` has the types of the network's inputs, then that of the target if the loss has one.
Step prepare_step(StepKind kind, Span<const TensorType> batch, Definition& network,
                  const StepOptions& options, const DeviceState& state);

}  // namespace backplane::train
