#pragma once

#include <backplane/host/device.hpp>
#include <functional>

#include "host_tensor.hpp"

namespace backplane::cli {

/// Work that is ready on a device, with its data there.
class Prepared {
 public:
  using Run = std::function<bp_ticket(Bindings inputs, Bindings outputs)>;

  explicit Prepared(const Device& device) : device_(device), queue_(device.create_queue()) {}

  const Queue& queue() const { return queue_; }
  void add_input(const void* data, std::size_t bytes);
  void add_output(const TensorType& type);
  Bindings inputs() const { return inputs_; }
  Bindings outputs() const { return outputs_; }

  /// One call and its wait.
  void operator()() const { queue_.wait(run(inputs_, outputs_)); }
  std::vector<HostTensor> results() const;

  Run run;
  /// Twice the multiplications of the direct algorithm.
  double flops = 0;
  /// How many of a model's steps run on another device.
  std::size_t fallbacks = 0;

 private:
  bp_binding allocate(std::size_t bytes);

  const Device& device_;
  Queue queue_;
  std::vector<Buffer> buffers_;
  std::vector<bp_binding> inputs_, outputs_;
  std::vector<TensorType> output_types_;
};

}  // namespace backplane::cli
