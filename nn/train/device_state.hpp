#pragma once

#include <backplane/host/device.hpp>
#include <vector>

namespace backplane::train {

/// What changes from run to run without a new plan. It is written to the device before each.
struct Control {
  std::uint64_t seed;
  std::uint64_t pass;  ///< With the seed, the random key.
  float rate;
  float step;  ///< From 1.
};

struct Metrics {
  float loss;
  float accuracy;
};

/// The buffers of one weight. Only a trainable one has state, or a gradient once a step was split.
struct WeightBuffers {
  Buffer value;
  std::vector<Buffer> state;
  Buffer gradient;
};

/// What a trainer keeps on its device, and all its plans bind.
struct DeviceState {
  Device device;
  Queue queue;
  Buffer control;
  Buffer metrics;
  std::vector<WeightBuffers> weights;
};

}  // namespace backplane::train
