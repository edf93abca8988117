#pragma once

#include <list>

#include "session/specialization.hpp"

namespace backplane::nn {

/// One output of a run, on the host or on the device.
struct Output {
  TensorType type;
  Tensor tensor;
  Buffer buffer;
};

/// Carries out a session's runs one at a time, on a lane of its own, and keeps their plans.
class Runner {
 public:
  explicit Runner(const std::shared_ptr<Deployment>& deployment)
      : lane_(deployment, deployment->devices.primary().device.create_queue()) {}

  Lane& lane() { return lane_; }
  std::vector<Output> run(const Request& request, const bp_run_options& options);

 private:
  Executable& executable_for(const Request& request);

  Lane lane_;
  /// The most recently used first.
  std::list<Specialization> specializations_;
  GrowingBuffer staging_;
};

}  // namespace backplane::nn
