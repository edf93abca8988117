#pragma once

#include <backplane/nn/model.hpp>

#include "train/dataset.hpp"

namespace backplane::cli {

/// Decodes a folder's pictures, and scales them for a model's input as `backplane run` does. It
/// fails with the names of all that cannot be used. 0 threads means one for each core.
Dataset read_pictures(const std::string& directory, const Port& input, std::uint32_t threads);

}  // namespace backplane::cli
