// Whether each device can run a model.
#pragma once

#include <string>
#include <vector>

#include "options.hpp"

namespace backplane::cli {

struct DeviceVerdict {
  std::string device;
  /// "yes"; "partly", with nodes on another device; "no"; or "unknown", if the model would not take
  /// the inputs that were made up for it.
  std::string runs;
  std::string reason;
};

/// Prepares the model on each usable device of the request. `shapes` has the words of --shape.
std::vector<DeviceVerdict> judge_devices(const std::string& model_path,
                                         const std::vector<std::string>& shapes,
                                         const SharedOptions& shared);

}  // namespace backplane::cli
