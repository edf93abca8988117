#pragma once

#include <backplane/host/device.hpp>
#include <vector>

#include "train/fault.hpp"

namespace backplane::train {

/// What changes from run to run without a new plan. The host writes it before each, except that a
/// guarded step advances the counters itself.
struct Control {
  std::uint64_t seed;
  std::uint64_t pass;  ///< With the seed, the random key.
  float rate;
  float step;  ///< From 1.
  float loss_scale;
  float gradient_factor;  ///< For StepKind::scale.
};

struct Metrics {
  float loss;
  float accuracy;
  Fault fault;
};

/// The buffers of one weight. Only a trainable one has state, and a gradient.
struct WeightBuffers {
  Buffer value;
  std::vector<Buffer> state;
  std::uint64_t gradient_offset = 0;
};

/// What a trainer keeps on its device, and all its plans bind.
struct DeviceState {
  /// Has no weights yet.
  explicit DeviceState(Device opened);

  Buffer zeros(std::uint64_t bytes) const;
  bp_binding gradient(std::size_t weight) const {
    return gradients.at(weights[weight].gradient_offset);
  }
  /// The same weights, optimizer state and gradients on another device.
  DeviceState copy_to(Device other) const;

  Device device;
  bool is_cpu;
  Queue queue;
  Buffer control;
  Buffer metrics;
  std::vector<WeightBuffers> weights;
  std::uint64_t gradient_bytes = 0;
  Buffer gradients;  ///< Made when a step is first split.
};

}  // namespace backplane::train
