#include "picture_tensor.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "picture.hpp"

namespace backplane::cli {
namespace {

constexpr std::int64_t usual_side = 224;
constexpr std::int64_t max_side = 8192;
constexpr std::int64_t max_batch = 1024;
/// Below this side a model was trained on whole thumbnails, such as CIFAR's, not on crops.
constexpr int min_cropped_side = 96;
constexpr double crop_fraction = 224.0 / 256.0;
constexpr double imagenet_mean[] = {0.485, 0.456, 0.406};
constexpr double imagenet_deviation[] = {0.229, 0.224, 0.225};

bool counts_channels(std::int64_t extent) { return extent == 1 || extent == 3; }

bool has_channel_axis(const Shape& shape) {
  return shape.size() == 4 ||
         (shape.size() == 3 && (counts_channels(shape[0]) || counts_channels(shape[2])));
}

/// The declared shape as [batch, a, b, c], with -1 for what is free.
std::optional<Shape> as_four_axes(const Shape& shape) {
  if (shape.size() == 4) return shape;
  if (shape.size() == 3) {
    if (has_channel_axis(shape)) return Shape{1, shape[0], shape[1], shape[2]};
    if (shape[1] > 0 && shape[2] > 0) return Shape{shape[0], 1, shape[1], shape[2]};
  }
  if (shape.size() == 2 && shape[1] >= 64) {
    const std::int64_t side = std::llround(std::sqrt(static_cast<double>(shape[1])));
    if (side <= max_side && side * side == shape[1]) return Shape{shape[0], 1, side, side};
  }
  return std::nullopt;
}

/// The source pixels that make one pixel of the result, along one axis.
struct Taps {
  int first = 0;
  std::vector<float> weights;
};

/// For scaling `source` pixels to `scaled` and keeping the middle `kept`. The triangle filter
/// widens as the picture shrinks, as in torchvision and Pillow, so that a large photograph does not
/// alias.
std::vector<Taps> taps_along(int source, double scaled, int kept) {
  const double ratio = source / scaled;
  const double reach = std::max(ratio, 1.0);
  const double skipped = std::nearbyint((scaled - kept) / 2);
  std::vector<Taps> all(static_cast<std::size_t>(kept));
  double position = skipped + 0.5;
  for (Taps& taps : all) {
    const double centre = position++ * ratio;
    taps.first = static_cast<int>(std::max(std::round(centre - reach), 0.0));
    const int end = std::min(static_cast<int>(std::round(centre + reach)), source);
    float total = 0;
    for (int pixel = taps.first; pixel < end; ++pixel) {
      total += taps.weights.emplace_back(std::max(1 - std::abs(pixel + 0.5 - centre) / reach, 0.0));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

double sample(const Picture& picture, const Taps& across, const Taps& down, int channel) {
  double sum = 0;
  int y = down.first;
  for (const float row_weight : down.weights) {
    float row = 0;
    int x = across.first;
    for (const float weight : across.weights) row += weight * picture.at(x++, y, channel);
    sum += row_weight * row;
    ++y;
  }
  return std::min(sum, 255.0);
}

}  // namespace

std::optional<PictureLayout> picture_layout(const Port& port) {
  const Shape declared = port.shape.value_or(Shape::filled(4, -1));
  std::optional<Shape> found = as_four_axes(declared);
  if (!found) return std::nullopt;
  Shape& axes = *found;
  const bool channels_last = !counts_channels(axes[1]) && counts_channels(axes[3]);
  std::int64_t& channels = axes[channels_last ? 3 : 1];
  std::int64_t& height = axes[channels_last ? 1 : 2];
  std::int64_t& width = axes[channels_last ? 2 : 3];
  if (axes[0] < 0) axes[0] = 1;
  if (channels < 0) channels = 3;
  if (height < 0) height = width < 0 ? usual_side : width;
  if (width < 0) width = height;
  if (!counts_channels(channels) || axes[0] < 1 || axes[0] > max_batch ||
      std::min(height, width) < 1 || std::max(height, width) > max_side) {
    return std::nullopt;
  }

  PictureLayout layout{declared, static_cast<int>(channels), static_cast<int>(height),
                       static_cast<int>(width), channels_last};
  if (has_channel_axis(declared)) {
    layout.shape = Ints(axes).subspan(4 - declared.size());
  } else {
    layout.shape[0] = axes[0];
  }
  return layout;
}

double standardized_colour(double value, int channel) {
  return (value - imagenet_mean[channel]) / imagenet_deviation[channel];
}

PictureTensor picture_tensor(std::string_view file, const Port& port) {
  const std::optional<PictureLayout> layout = picture_layout(port);
  const bp_element element = port.element == 0 ? bp_element{BP_F32} : port.element;
  if (!layout || !(is_float(element) || element == BP_U8)) {
    fail(BP_INVALID_ARGUMENT, "it is a picture, but the input is ", declared_type(port),
         "; a picture needs one such as float32[1, 3, 224, 224], so give a .npy file instead");
  }
  const auto& [shape, channels, height, width, channels_last] = *layout;
  const Picture picture(file, channels);
  PictureTensor result{HostTensor({element, shape}),
                       concat(picture.width(), "x", picture.height(), " picture, scaled to ")};

  double scaled_width = width;
  double scaled_height = height;
  const bool cropped = channels == 3 && std::min(height, width) >= min_cropped_side;
  if (cropped) {
    const double scale = std::max(std::floor(width / crop_fraction) / picture.width(),
                                  std::floor(height / crop_fraction) / picture.height());
    constexpr double rounding_slack = 1e-6;
    scaled_width = std::floor(picture.width() * scale + rounding_slack);
    scaled_height = std::floor(picture.height() * scale + rounding_slack);
  }
  result.preparation += concat(std::llround(scaled_width), "x", std::llround(scaled_height));
  if (cropped) result.preparation += concat(", cropped to ", width, "x", height);
  if (channels == 1) result.preparation += ", grey";
  if (element != BP_U8) {
    result.preparation += channels == 1 ? ", from 0 to 1" : ", with ImageNet's mean and deviation";
  }

  const std::vector<Taps> columns = taps_along(picture.width(), scaled_width, width);
  const std::int64_t area = std::int64_t{height} * width;
  std::int64_t pixel = 0;
  for (const Taps& down : taps_along(picture.height(), scaled_height, height)) {
    for (const Taps& across : columns) {
      for (int channel = 0; channel < channels; ++channel) {
        double value = sample(picture, across, down, channel);
        if (element != BP_U8) value /= 255;
        if (element != BP_U8 && channels == 3) value = standardized_colour(value, channel);
        result.tensor.set(channels_last ? pixel * channels + channel : channel * area + pixel,
                          value);
      }
      ++pixel;
    }
  }

  // A model with a fixed batch gets the picture in every place.
  std::vector<char>& bytes = result.tensor.bytes;
  const std::size_t one = static_cast<std::size_t>(area * channels) * bp_element_size(element);
  for (std::size_t at = one; at < bytes.size(); at += one)
    std::copy_n(bytes.data(), one, &bytes[at]);
  return result;
}

}  // namespace backplane::cli
