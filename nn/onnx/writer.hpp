#pragma once

#include "onnx/network.hpp"

namespace backplane::nn {

/// The ONNX file that the network was read from, with the present tensors of its initializers
/// inside. Copy a network, replace the tensors of its weights, and write the copy.
std::string write_network(const Network& network);

}  // namespace backplane::nn
