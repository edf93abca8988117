#pragma once

#include <backplane/nn/model.hpp>
#include <string>
#include <string_view>

#include "host_tensor.hpp"

namespace backplane::cli {

struct PictureTensor {
  HostTensor tensor;
  std::string preparation;  ///< What was done to the picture, for people.
};

/// Decodes a JPEG or PNG and prepares it for a model's input, whose shape decides how.
PictureTensor picture_tensor(std::string_view file, const Port& port);

}  // namespace backplane::cli
