#pragma once

#include <backplane/nn/model.hpp>
#include <string>
#include <vector>

namespace backplane::cli {

/// The class names in a UTF-8 file with one on each line. Blank lines do not count.
std::vector<std::string> read_labels(const std::string& path);

/// Those in the model's metadata, where "labels" is a JSON array of texts. Empty if it has none.
std::vector<std::string> labels_in(const Model& model);
Model with_labels(const Model& model, const std::vector<std::string>& labels);

}  // namespace backplane::cli
