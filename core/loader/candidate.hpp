#pragma once

#include <backplane/abi/table.h>

#include <memory>
#include <mutex>
#include <optional>

#include "loader/manifest.hpp"
#include "platform/image.hpp"

namespace backplane::core {

struct DeviceVerdict {
  bp_device_description description{};
  bool settled = false;  ///< Refused by the judge, or through its self-test.
  Reasons reasons;

  bool usable() const { return settled && reasons.empty(); }
};

/// How far a candidate has come with one set of vendor libraries.
struct Verdict {
  Reasons reasons;  ///< Against the plugin as a whole.
  /// False if it was refused before its libraries were probed, so that there may be more reasons.
  bool complete = true;
  std::vector<std::string> held;  ///< See VendorNeeds::held_libraries.
  std::vector<StackVerdict::Gpu> gpus;
  StackFiles files;
  std::vector<DeviceVerdict> devices;  ///< Empty until the plugin has listed them.
  std::vector<std::string> loaded;     ///< The files of the libraries that its self-tests had.
  std::string record;  ///< Where a pass is kept for other processes, if it is. See trial_cache.hpp.
  bool recalled = false;  ///< Whether some of it comes from there.

  void add(StackVerdict of_stack);
  bool accepted() const;
  /// Those against the whole plugin or, if none of its devices is usable, against each of them.
  Reasons causes() const;
};

/// One file in the plugin paths.
struct Candidate {
  /// Reads the manifest.
  explicit Candidate(std::string file_path);

  std::string path;
  LibraryFile file;
  std::optional<Manifest> manifest;
  Reasons unread;  ///< Why there is no manifest.

  std::mutex mutex;  ///< Guards what follows, and is held through a trial.
  std::optional<FileIdentity> vetted;
  std::shared_ptr<const Image> image;
  std::vector<Verdict> verdicts;
};

}  // namespace backplane::core
