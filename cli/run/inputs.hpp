// The --input flag, for every command that runs a model.
#pragma once

#include <backplane/nn/model.hpp>
#include <string>
#include <vector>

#include "host_tensor.hpp"

namespace backplane::cli {

struct Input {
  std::string name;
  HostTensor tensor;
  std::string path;
  std::string preparation;  ///< What was done to a picture; empty for a tensor file.
};

struct Inputs {
  std::vector<Input> tensors;      ///< Those that were given, in the model's order.
  std::vector<std::string> notes;  ///< Conversions that the user should hear of.
};

/// Reads the file of each word, "[NAME=]FILE", as the element type that its input declares. Words
/// without a name take the remaining inputs in order. Shapes are left for the session to check.
Inputs read_inputs(const std::vector<Port>& ports, const std::vector<std::string>& words);

/// As in "'ids' (int64[batch, 8]), 'mask' (int64[batch, 8])".
std::string list_ports(const std::vector<Port>& ports);

}  // namespace backplane::cli
