#pragma once

#include <backplane/nn/model.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "host_tensor.hpp"

namespace backplane::cli {

/// How a model's input holds pictures.
struct PictureLayout {
  Shape shape;
  int channels = 0;
  int height = 0;
  int width = 0;
  bool channels_last = false;
};

/// Nothing if the input's shape is not that of a picture.
std::optional<PictureLayout> picture_layout(const Port& port);

/// A red, green or blue value from 0 to 1, by ImageNet's mean and deviation.
double standardized_colour(double value, int channel);

struct PictureTensor {
  HostTensor tensor;
  std::string preparation;  ///< What was done to the picture, for people.
};

/// Decodes a picture and prepares it for a model's input, whose shape decides how.
PictureTensor picture_tensor(std::string_view file, const Port& port);

}  // namespace backplane::cli
