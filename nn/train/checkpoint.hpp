// The checkpoint file. docs/training.md describes the format.
#pragma once

#include <map>
#include <string>

#include "ir/tensor.hpp"
#include "train/loss_scale.hpp"

namespace backplane::train {

/// How far training has come.
struct Progress {
  std::uint64_t seed = 0;
  std::uint64_t steps = 0;
  std::uint64_t passes = 0;
  double rate = 0;
  float loss_scale = loss_scale::first;
};

struct Checkpoint {
  std::string optimizer;
  Progress progress;
  std::string note;
  std::map<std::string, nn::Tensor> tensors;  ///< All float32.
};

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint);
Checkpoint read_checkpoint(const std::string& path);

}  // namespace backplane::train
