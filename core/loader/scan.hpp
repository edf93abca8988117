#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "loader/candidate.hpp"
#include "loader/load.hpp"
#include "loader/loader.hpp"
#include "loader/probe.hpp"

namespace backplane::core {

/// How much a caller needs to know about a candidate.
struct Scope {
  /// Of the devices whose self-tests matter.
  std::uint32_t first = 0;
  std::uint32_t last = UINT32_MAX;
  bool one_is_enough = false;
  /// Probe on after a refusal, for the sake of the other reasons.
  bool every_reason = false;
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
  /// Lists a plugin's devices by loading it into the host, when there are no trials.
  using Lister = std::function<std::vector<bp_device_description>(const LoadOrder&)>;

  /// Discovers the files and reads their manifests. The options have their defaults applied.
  Scan(LoaderOptions options, std::shared_ptr<Services> services, Lister lister);

  /// The best first, and those without a manifest last.
  const std::vector<std::unique_ptr<Candidate>>& candidates() const { return candidates_; }
  const LoaderOptions& options() const { return options_; }

  /// Probes, judges and tries the candidate as far as the scope asks, unless that has been done.
  Verdict vet(Candidate& candidate, const Scope& scope);
  /// For a candidate that was accepted. Throws a Refusal if its bytes are no longer to be had.
  LoadOrder order_for(Candidate& candidate, const Verdict& verdict);

  /// The whole machine: with its driver, these libraries, and any others that it has.
  Machine survey(std::vector<VendorLibrary> known);

  Helper make_helper(bool for_cuda, bool elsewhere = false) const;

 private:
  Driver driver(Helper& helper);
  Verdict judge_here(const Candidate& candidate, const Scope& scope, std::vector<std::string> held,
                     Helper& helper);
  void try_devices(Candidate& candidate, const Scope& scope, Helper& helper, Verdict& verdict);
  std::shared_ptr<const Image> image_of(Candidate& candidate);

  LoaderOptions options_;
  std::shared_ptr<Services> services_;
  Lister lister_;
  Machine machine_;  ///< Without the CUDA stack.
  std::vector<std::unique_ptr<Candidate>> candidates_;
  std::atomic<std::uint32_t> images_kept_{0};

  std::mutex driver_mutex_;
  std::optional<Driver> driver_;

  std::mutex survey_mutex_;
  std::optional<std::vector<VendorLibrary>> unused_libraries_;
};

}  // namespace backplane::core
