// Step 4: whether a plugin fits a machine. These are pure functions, and give every reason.
#pragma once

#include "loader/manifest.hpp"
#include "probe/machine.hpp"

namespace backplane::core {

struct Judgement {
  Reasons reasons;            ///< Against the plugin as a whole, as when no GPU fits.
  std::vector<Reasons> gpus;  ///< Against each of the driver's GPUs.
};

/// Any of the machine's libraries of a name may satisfy the plugin.
Judgement judge(const Manifest& manifest, const Machine& machine);

/// The parts of `judge`, for a caller that probes no more than it must.
Reasons judge_host(const Manifest& manifest, const Machine& machine);
Judgement judge_driver(const CudaNeeds& cuda, const Driver& driver);
Reasons judge_library(const CudaNeeds& cuda, const LibraryNeed& need, const VendorLibrary& found);

/// Whether `first` is preferred: by priority, then version, then CUDA toolkit.
bool outranks(const Manifest& first, const Manifest& second);

/// Whether they are builds of one release that serve the same devices.
bool same_plugin(const Manifest& first, const Manifest& second);

/// Such as "cuDNN 9.19.0 for CUDA 13.1 at /usr/lib/libcudnn.so.9".
std::string describe(const VendorLibrary& library);
/// Such as "cuDNN 9.19 or a later 9.x, for CUDA 13".
std::string describe(const CudaNeeds& cuda, const LibraryNeed& need);

}  // namespace backplane::core
