#pragma once

#include "train/dataset.hpp"

namespace backplane::cli {

/// Reads two .npy files, whose first axis counts the samples. They all go to `train`.
Dataset read_arrays(const std::string& samples_path, const std::string& labels_path);

}  // namespace backplane::cli
