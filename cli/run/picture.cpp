#include "picture.hpp"

#include <backplane/abi/error.hpp>
#include <climits>
#include <cstdlib>
#include <utility>

#ifndef __clang_analyzer__
#define STB_IMAGE_IMPLEMENTATION
#endif
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#define STBI_NO_LINEAR
#define STBI_NO_STDIO
#include <stb_image.h>

#ifdef BACKPLANE_HAS_WEBP
#include <webp/decode.h>
#endif

namespace backplane::cli {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view jpeg_magic = "\xFF\xD8\xFF";
constexpr std::string_view png_magic = "\x89PNG\r\n\x1A\n";
constexpr std::string_view exif_signature = "Exif\0\0"sv;
constexpr std::int64_t max_pixels = 250'000'000;
constexpr unsigned upright = 1;

/// An unsigned integer of `size` bytes; 0 if it lies past the end.
std::size_t number_at(std::string_view bytes, std::size_t offset, std::size_t size,
                      bool big_endian = true) {
  if (offset + size > bytes.size()) return 0;
  std::size_t value = 0;
  for (std::size_t byte = 0; byte < size; ++byte) {
    const std::size_t place = offset + (big_endian ? byte : size - 1 - byte);
    value = value << 8 | static_cast<unsigned char>(bytes[place]);
  }
  return value;
}

std::string_view exif_of_jpeg(std::string_view file) {
  constexpr std::size_t exif_segment = 0xFFE1;
  constexpr std::size_t start_of_scan = 0xFFDA;
  for (std::size_t at = 2; at + 4 <= file.size(); at += 2 + number_at(file, at + 2, 2)) {
    const std::size_t marker = number_at(file, at, 2);
    if (marker == start_of_scan) break;
    if (marker == exif_segment && file.substr(at + 4).starts_with(exif_signature)) {
      return file.substr(at + 4 + exif_signature.size());
    }
  }
  return {};
}

std::string_view exif_of_png(std::string_view file) {
  for (std::size_t at = png_magic.size(); at + 8 <= file.size();
       at += 12 + number_at(file, at, 4)) {
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8);
  }
  return {};
}

bool is_webp(std::string_view file) {
  return file.size() >= 12 && file.starts_with("RIFF") && file.substr(8, 4) == "WEBP";
}

std::string_view exif_of_webp(std::string_view file) {
  for (std::size_t at = 12; at + 8 <= file.size();
       at += 8 + (number_at(file, at + 4, 4, false) + 1) / 2 * 2) {
    if (file.substr(at, 4) != "EXIF") continue;
    // Some writers keep the signature that it has in a JPEG.
    const std::string_view exif = file.substr(at + 8);
    return exif.substr(exif.starts_with(exif_signature) ? exif_signature.size() : 0);
  }
  return {};
}

void check_pixel_count(int width, int height) {
  if (std::int64_t{width} * height <= max_pixels) return;
  fail(BP_BAD_FILE, "it has ", width, "x", height, " pixels, and the limit is ",
       max_pixels / 1'000'000, " million");
}

/// Cameras store the sensor's rows as they are, and record in this tag how they were held.
unsigned orientation_of(std::string_view file) {
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t entry_size = 12;
  const std::string_view exif = file.starts_with(png_magic) ? exif_of_png(file)
                                : is_webp(file)             ? exif_of_webp(file)
                                                            : exif_of_jpeg(file);
  const bool big_endian = exif.starts_with("MM");
  const std::size_t directory = number_at(exif, 4, 4, big_endian);
  for (std::size_t entry = 0; entry < number_at(exif, directory, 2, big_endian); ++entry) {
    const std::size_t at = directory + 2 + entry * entry_size;
    if (number_at(exif, at, 2, big_endian) == orientation_tag) {
      return static_cast<unsigned>(number_at(exif, at + 8, 2, big_endian));
    }
  }
  return upright;
}

}  // namespace

bool is_picture(std::string_view file) {
  return file.starts_with(jpeg_magic) || file.starts_with(png_magic) || is_webp(file);
}

Picture::Picture(std::string_view file, int channels) {
  if (file.size() > INT_MAX) fail(BP_BAD_FILE, "it is over the limit of 2 GiB for a picture");
  if (is_webp(file)) {
    decode_webp(file, channels);
  } else {
    decode_with_stb(file, channels);
  }
  origin_ = pixels_.get();
  y_step_ = x_step_ * width_;
  orient(orientation_of(file));
}

void Picture::decode_with_stb(std::string_view file, int channels) {
  const auto* bytes = reinterpret_cast<const stbi_uc*>(file.data());
  const auto length = static_cast<int>(file.size());
  const bool png = file.starts_with(png_magic);
  int in_file = 0;
  if (stbi_info_from_memory(bytes, length, &width_, &height_, &in_file) != 0) {
    check_pixel_count(width_, height_);
  }

  alpha_ = png ? channels : 0;
  x_step_ = channels + (png ? 1 : 0);
  pixels_.reset(
      stbi_load_from_memory(bytes, length, &width_, &height_, &in_file, static_cast<int>(x_step_)));
  if (!pixels_) {
    const std::string reason = stbi_failure_reason();
    fail(BP_BAD_FILE, "it is a ", png ? "PNG" : "JPEG",
         " that is cut short, damaged or of an unusual kind", reason.empty() ? "" : ": ", reason);
  }
}

#ifdef BACKPLANE_HAS_WEBP
void Picture::decode_webp(std::string_view file, int channels) {
  constexpr const char* damaged = "it is a WebP that is cut short or damaged";
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(file.data());
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(bytes, file.size(), &features) != VP8_STATUS_OK) fail(BP_BAD_FILE, damaged);
  if (features.has_animation != 0)
    fail(BP_BAD_FILE, "it is an animated WebP; save one frame of it");
  width_ = features.width;
  height_ = features.height;
  check_pixel_count(width_, height_);

  alpha_ = 3;
  x_step_ = 4;
  const auto size = static_cast<std::size_t>(x_step_ * width_ * height_);
  pixels_.reset(static_cast<std::uint8_t*>(std::malloc(size)));
  if (!pixels_) throw std::bad_alloc();
  if (WebPDecodeRGBAInto(bytes, file.size(), pixels_.get(), size, 4 * width_) == nullptr) {
    fail(BP_BAD_FILE, damaged);
  }
  if (channels != 1) return;
  // With the weights that the other formats get.
  for (std::uint8_t* pixel = pixels_.get(); pixel != pixels_.get() + size; pixel += 4) {
    pixel[0] = static_cast<std::uint8_t>((77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]) >> 8);
  }
}
#else
void Picture::decode_webp(std::string_view /*file*/, int /*channels*/) {
  fail(BP_UNSUPPORTED, "it is a WebP, and this build has no libwebp; save it as JPEG or PNG");
}
#endif

void Picture::orient(unsigned orientation) {
  if (orientation < upright || orientation > 8) return;
  if (orientation >= 5) {
    std::swap(width_, height_);
    std::swap(x_step_, y_step_);
  }
  const unsigned turn = (orientation - 1) % 4;
  if (turn == 1 || turn == 2) {
    origin_ += (width_ - 1) * x_step_;
    x_step_ = -x_step_;
  }
  if (turn == 2 || turn == 3) {
    origin_ += (height_ - 1) * y_step_;
    y_step_ = -y_step_;
  }
}

void Picture::Free::operator()(std::uint8_t* pixels) const { std::free(pixels); }

}  // namespace backplane::cli
