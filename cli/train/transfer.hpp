// Gives a pretrained classifier the classes of other data.
#pragma once

#include <backplane/nn/model.hpp>

#include "train/dataset.hpp"

namespace backplane::cli {

/// Whether the model's first output has the data's classes, as far as either tells.
bool has_classes_of(const Model& model, const Dataset& data);

/// The model with a new linear layer, "head", in place of its last or after the named tensor.
Model with_classes_of(const Model& model, const Dataset& data, const std::string& tensor);

}  // namespace backplane::cli
