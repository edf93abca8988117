#pragma once

#include <string>

namespace backplane::nn {

/// The JSON of bp_onnx_inspect.
std::string survey(const std::string& path);

}  // namespace backplane::nn
