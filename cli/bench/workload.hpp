#pragma once

#include <backplane/host/runtime.hpp>

#include "run/prepared.hpp"

namespace backplane::cli {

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
