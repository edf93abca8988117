#pragma once

#include <list>

#include "session/runner.hpp"

namespace backplane::nn {

/// What a bp_session names. Each run in progress has a runner to itself.
class SessionObject {
 public:
  static constexpr const char* kind_name = "session";

  SessionObject(Device device, const Network& network, const bp_session_options& options);

  const Network& network() const { return *network_; }
  /// If the device was lost and the session recovers, this opens it again first.
  std::shared_ptr<Deployment> deployment();

  std::vector<Output> run(const Request& request, const bp_run_options& options);
  void plan(const Request& request);
  void preload();
  void cancel();
  void trim();

 private:
  using Runners = std::list<Runner>;
  class RunnerLease;

  std::shared_ptr<const Network> network_;
  /// Empty, unless the session recovers.
  std::vector<Tensor> kept_weights_;

  std::mutex mutex_;
  std::shared_ptr<Deployment> deployment_;
  bool needs_recovery_ = false;
  Runners idle_;
  Runners busy_;
};

}  // namespace backplane::nn
