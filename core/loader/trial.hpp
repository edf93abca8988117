// Step 5: the plugin's whole life, lived once in the helper process. Each stage is a question of
// its own, so that a crash is put down to its stage, and only an answer counts as success.
//
//   load ...  (see LoadOrder)     start     list     test INDEX     unload
//
// An answer is "passed" and any results, or "refused" and a reason.
#pragma once

#include "loader/helper.hpp"
#include "loader/load.hpp"

namespace backplane::core {

/// The host's side. Every step throws a Refusal or a Shortage, and then dismisses the helper's
/// process.
class Trial {
 public:
  /// Loads and starts the plugin.
  Trial(Helper& helper, const LoadOrder& order);

  std::vector<bp_device_description> list_devices();
  /// Gives the files of the libraries that the process had by then, but for the plugin.
  std::vector<std::string> self_test(std::uint32_t device);
  /// Stops and unloads it, since a crash there would take the host down too.
  void finish();

 private:
  Message pass(const Message& question, const std::string& during, int descriptor = -1);

  Helper& helper_;
};

/// The helper's side: answers probes and trials until the host hangs up.
void serve_trials(Channel& channel);

}  // namespace backplane::core
