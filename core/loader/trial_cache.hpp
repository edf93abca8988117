// Trials that passed, kept in the user's cache directory for the rest of the day, so that the next
// process need not start a GPU's libraries twice. docs/loading.md lists what a record depends on.
// A record that is missing, damaged, stale or another user's only costs a trial.
#pragma once

#include "loader/candidate.hpp"
#include "loader/loader.hpp"
#include "probe/machine.hpp"

namespace backplane::core {

/// The name of the record for a plugin as things are now. The candidate has its image. Empty if the
/// user has no cache directory.
std::string trial_record(const Candidate& candidate, const StackFingerprint& stack,
                         const Machine& machine, const LoaderOptions& options);

/// A verdict with only the files, the loaded libraries, and the devices, of which those that passed
/// are settled. Nothing if one of the files has changed since.
std::optional<Verdict> recall_trial(const std::string& record, const Candidate& candidate);

/// Keeps those parts of the verdict, and removes the records of other days.
void store_trial(const std::string& record, const Candidate& candidate, const Verdict& verdict);
void forget_trial(const std::string& record) noexcept;

}  // namespace backplane::core
