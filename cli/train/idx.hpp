#pragma once

#include "train/dataset.hpp"

namespace backplane::cli {

/// Whether any file there is named like one of MNIST's four.
bool has_idx_files(const std::string& directory);

/// Reads the four IDX files of a data set in MNIST's format, gzipped or not.
Dataset read_idx_files(const std::string& directory);

}  // namespace backplane::cli
