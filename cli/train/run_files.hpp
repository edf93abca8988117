#pragma once

#include <backplane/train/trainer.hpp>
#include <string>

#include "train/run_state.hpp"

namespace backplane::cli {

/// The two files that a run writes. Unless told to overwrite, it replaces only what it wrote
/// itself.
class RunFiles {
 public:
  /// Throws if either cannot or may not be written, which should not come to light an epoch later.
  RunFiles(std::string output, std::string checkpoint, bool resumes, bool overwrites,
           RunState& state);

  void save(const Trainer& trainer, const RunState& state);
  /// Writes the model, with any labels, and notes in the checkpoint that it is this run's.
  void finish(const Trainer& trainer, const std::vector<std::string>& labels, RunState& state);

 private:
  void require_own_checkpoint() const;
  void require_own_output(const RunState& state) const;

  std::string output_;
  std::string checkpoint_;
  bool owns_checkpoint_;
  bool overwrites_;
};

/// Tells one file's contents from another's. It is 0 for a file that is missing or empty.
std::uint64_t fingerprint(const std::string& path);

}  // namespace backplane::cli
