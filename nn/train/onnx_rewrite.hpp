#pragma once

#include "onnx/network.hpp"

namespace backplane::train {

/// Undoes two things that exporters do.
///
/// They store equal initializers once, which would tie the weights of separate layers. So an
/// Identity of a float initializer becomes an initializer itself, and each node that reads a shared
/// vector of equal elements, such as a fresh norm's ones, gets a copy.
///
/// They may also fix Dropout and BatchNormalization in training mode, which is the trainer's to
/// choose. The result has both as for inference.
nn::Network rewrite_for_training(const nn::Network& network);

}  // namespace backplane::train
