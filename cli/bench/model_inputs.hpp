#pragma once

#include "run/inputs.hpp"

namespace backplane::cli {

/// A tensor for each port: from the words of --input, or else made up, in the shape that a word of
/// --shape, "[NAME=]1x3x224x224", or the model gives. Floats are random and the rest are ones.
Inputs bench_inputs(const std::vector<Port>& ports, const std::vector<std::string>& files,
                    const std::vector<std::string>& shapes);

std::vector<HostTensor> tensors_of(Inputs inputs);

}  // namespace backplane::cli
