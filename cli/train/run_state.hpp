// What the command keeps in a checkpoint's note, to go on where it stopped.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace backplane::cli {

struct EpochResult {
  double loss = 0;  ///< The mean over the training pictures, each as it was met.
  double test_loss = 0;
  double test_accuracy = 0;
  double seconds = 0;
};

struct RunState {
  std::uint32_t epochs = 1;
  std::uint32_t batch = 64;
  std::string optimizer = "adadelta";
  double rate = 0;  ///< In the first epoch; 0 until the optimizer's default is known.
  double decay = 0.7;
  std::uint32_t seed = 0;
  std::vector<std::string> frozen;
  std::vector<std::string> trained;
  double test_share = 0.2;
  std::string cut;
  std::uint32_t data_checksum = 0;
  std::uint64_t output_fingerprint = 0;  ///< Of the model file that this run may replace.

  std::vector<EpochResult> finished;
  /// Within the present epoch.
  std::uint64_t seen = 0;
  double loss_sum = 0;
  double seconds = 0;
};

std::string to_note(const RunState& state);
RunState read_run_state(const std::string& checkpoint);

/// The command's JSON result, without what only the caller knows.
nlohmann::ordered_json to_report(const RunState& state);

}  // namespace backplane::cli
