#pragma once

#include <backplane/nn/session.h>

#include <string>
#include <vector>

#include "train/device_state.hpp"

namespace backplane::train {

/// The arguments of one call, checked, and in the order of the network's inputs and the target.
class Batch {
 public:
  Batch(Span<const bp_argument> arguments, const std::vector<std::string>& input_names,
        bool has_target);

  const std::vector<TensorType>& types() const { return types_; }

  /// Throws if the target is in host memory and has a label past the classes.
  void check_labels(std::int64_t classes) const;

  /// The same for soft labels, which lie between 0 and 1.
  void check_probabilities() const;

  /// Where the tensor is on the state's device. One from the host is copied to `staging`, which
  /// grows. So is one in a buffer, if `elsewhere` is a queue of the other device that holds it.
  bp_binding place(std::size_t position, const DeviceState& state, const Queue& elsewhere,
                   Buffer& staging) const;

 private:
  std::vector<const bp_argument*> arguments_;
  std::vector<TensorType> types_;
};

}  // namespace backplane::train
