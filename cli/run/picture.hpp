// JPEG, PNG and WebP files. Errors speak of the file as "it", and the caller says which.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace backplane::cli {

bool is_picture(std::string_view file);

/// A decoded picture as a viewer shows it: upright by its Exif orientation, and on white where it
/// is transparent.
class Picture {
 public:
  /// `channels` is 1 for grey or 3 for red, green and blue, whatever the file has.
  Picture(std::string_view file, int channels);

  int width() const { return width_; }
  int height() const { return height_; }

  /// From 0 to 255.
  float at(int x, int y, int channel) const {
    const std::uint8_t* pixel = origin_ + x * x_step_ + y * y_step_;
    if (alpha_ == 0) return pixel[channel];
    return 255.0F - static_cast<float>((255 - pixel[channel]) * pixel[alpha_]) / 255.0F;
  }

 private:
  struct Free {
    void operator()(std::uint8_t* pixels) const;
  };

  void decode_with_stb(std::string_view file, int channels);
  void decode_webp(std::string_view file, int channels);
  void orient(unsigned orientation);

  std::unique_ptr<std::uint8_t, Free> pixels_;
  const std::uint8_t* origin_ = nullptr;
  std::ptrdiff_t x_step_ = 0;
  std::ptrdiff_t y_step_ = 0;
  int width_ = 0;
  int height_ = 0;
  int alpha_ = 0;  ///< The channel that holds opacity, or 0 if none does.
};

}  // namespace backplane::cli
