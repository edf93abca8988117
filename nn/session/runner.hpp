#pragma once

#include "session/decoding_region.hpp"
#include "session/region_cache.hpp"

namespace backplane::nn {

/// What a run went through.
struct RunTrace {
  /// Each once, in order.
  std::vector<std::shared_ptr<Region>> regions;
  /// If set, the run is timed. The steps point into the regions.
  std::optional<std::vector<Executable::TimedStep>> steps;
};

/// Carries out runs one at a time, region by region, and keeps the regions' plans.
class Runner {
 public:
  /// For a session, with a queue of its own.
  explicit Runner(const std::shared_ptr<Deployment>& deployment)
      : context_(deployment, deployment->devices.primary().device.create_queue()) {}
  /// For a call. Its values seldom change, so it is not cut where a guard will do.
  Runner(std::shared_ptr<Deployment> deployment, Queue queue)
      : context_(std::move(deployment), std::move(queue)), regions_(false) {}

  ExecutionContext& context() { return context_; }
  std::vector<Output> run(const Request& request, const bp_run_options& options);

  /// Prepares the first region, and runs nothing.
  void plan(Frame frame) { regions_.find(frame, context_); }
  /// Runs each region but the last, and leaves the frame ready for that one.
  std::shared_ptr<Region> advance(Frame& frame, RunTrace* trace = nullptr);
  bp_ticket run_region(Region& region, const Frame& frame, Bindings outputs, RunTrace* trace);

 private:
  /// Runs all regions of a frame that hands over its results, and gives those.
  std::vector<Held> evaluate(Frame frame, RunTrace* trace);
  /// A copy that belongs to the caller.
  Output copy_out(const Held& value, bool on_device);
  /// Runs the executable that makes a run's outputs. `decoding` is null unless it is that one's.
  std::vector<Output> finish(Executable& executable, const Frame& frame, DecodingRun* decoding,
                             const bp_run_options& options);
  /// Nothing if the frame is left to the regions.
  std::optional<std::vector<Output>> decode(const Frame& frame, const bp_run_options& options);
  void hand_over(Region& region, Frame& frame, RunTrace* trace);
  void take_step(const HostStep& step, Frame& frame, RunTrace* trace);

  ExecutionContext context_;
  RegionCache regions_{true};
  std::optional<DecodingRegions> decoding_;
  GrowingBuffer staging_;
};

}  // namespace backplane::nn
