#pragma once

#include "session/held.hpp"

namespace backplane::nn {

/// One output of a run, on the host or on the device.
struct Output {
  TensorType type;
  Tensor tensor;
  Buffer buffer;
  std::optional<std::vector<Output>> items = {};  ///< Of a sequence.
};

}  // namespace backplane::nn
