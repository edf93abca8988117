#pragma once

#include <backplane/host/runtime.hpp>
#include <functional>

#include "run/host_tensor.hpp"

namespace backplane::cli {

/// Work that is ready on a device, with its data there.
class Prepared {
 public:
  using Run = std::function<bp_ticket(Bindings inputs, Bindings outputs)>;

  explicit Prepared(const Device& device) : device_(device), queue_(device.create_queue()) {}

  const Queue& queue() const { return queue_; }
  void add_input(const void* data, std::size_t bytes);
  void add_output(const TensorType& type);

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

/// Something to time on each device.
class Workload {
 public:
  virtual ~Workload() = default;

  virtual std::string name() const = 0;
  /// Does the slow work that belongs to no device, such as finding the right results.
  virtual void set_up() = 0;
  virtual bool is_declined_by(const Device& /*device*/) { return false; }
  /// The device must outlive the result.
  virtual Prepared prepare(const Device& device) = 0;
  /// Throws if the results are wrong. Gives what they were compared with, or nothing.
  virtual std::string verify(const Device& device, const std::vector<HostTensor>& results) = 0;
};

/// Single layers of common networks, checked against the float64 reference.
std::vector<std::unique_ptr<Workload>> built_in_kernels(bp_precision precision);

/// A model with its inputs in its own order, checked against the plainest CPU plugin in float32.
std::unique_ptr<Workload> model_workload(const Runtime& runtime, const std::string& path,
                                         std::vector<HostTensor> inputs, bp_precision precision);

}  // namespace backplane::cli
