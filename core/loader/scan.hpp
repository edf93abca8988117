#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "loader/candidate.hpp"
#include "loader/load.hpp"
#include "loader/loader.hpp"
#include "probe/machine.hpp"

namespace backplane::core {

/// How much a caller needs to know about a candidate.
struct Scope {
  /// Of the devices whose self-tests matter.
  std::uint32_t first = 0;
  std::uint32_t last = UINT32_MAX;
  bool one_is_enough = false;
  /// Probe on after a refusal, for the sake of the other reasons.
  bool every_reason = false;
  /// What passed in an earlier process does not count.
  bool afresh = false;
  /// It will be loaded in another process, where the host's libraries do not count.
  bool elsewhere = false;
  /// A process that has used a GPU is slow to end. A caller with other work to do meanwhile can
  /// have the trial's put here.
  std::unique_ptr<ChildProcess>* leaving = nullptr;
};

/// One reading of the plugin paths, and all that has been learned since. Any thread may call, and a
/// slow trial holds up only those who ask about that candidate.
class Scan {
 public:
  /// Loads a plugin into the host, for what cannot be asked of it in a trial.
  using HostLoader = std::function<std::shared_ptr<LoadedPlugin>(const LoadOrder&)>;

  /// Discovers the files and reads their manifests. The options have their defaults applied.
  /// Throws a Shortage.
  Scan(LoaderOptions options, std::shared_ptr<Services> services, HostLoader load_in_host);

  /// The best first, and those without a manifest last.
  const std::vector<std::unique_ptr<Candidate>>& candidates() const { return candidates_; }
  const LoaderOptions& options() const { return options_; }
  const Machine& machine() const { return machine_; }

  /// Probes, judges and tries the candidate as far as the scope asks. What it finds is remembered,
  /// except for passing reasons.
  Verdict vet(Candidate& candidate, const Scope& scope);
  /// For a candidate that failed in the host. If it was taken on an earlier process's word, the
  /// next request tries it.
  static void doubt(Candidate& candidate);
  /// For a candidate that was accepted. Throws a Refusal if its bytes are no longer to be had.
  LoadOrder order_for(Candidate& candidate, const Verdict& verdict);

  HelperOptions helper_options(bool for_gpu, bool elsewhere = false) const;

 private:
  void judge_here(Candidate& candidate, const Scope& scope, Helper& helper, Verdict& verdict);
  /// As things are now. Empty if its trial is not to be kept.
  std::string record_for(Candidate& candidate, const Verdict& verdict, Helper& helper);
  void keep_pass(Candidate& candidate, const Verdict& verdict, Helper& helper);
  void try_devices(Candidate& candidate, const Scope& scope, Helper& helper, Verdict& verdict);
  Reasons review_failure(const Refusal& failure, const Vendor& vendor, const LoadOrder& order,
                         std::uint32_t gpu, const Scope& scope, Helper& helper) const;
  std::shared_ptr<const Image> image_of(Candidate& candidate);

  LoaderOptions options_;
  std::shared_ptr<Services> services_;
  HostLoader load_in_host_;
  Machine machine_;
  std::vector<std::unique_ptr<Candidate>> candidates_;
  std::atomic<std::uint32_t> images_kept_{0};
};

}  // namespace backplane::core
