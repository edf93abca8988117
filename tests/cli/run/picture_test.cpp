#include "run/picture.hpp"

#include <gmock/gmock.h>

#include "run/picture_tensor.hpp"
#include "run/summary.hpp"

#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>

namespace backplane::cli {
namespace {

using namespace std::string_literals;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Pixels = std::vector<std::uint8_t>;

void append(void* file, void* data, int size) {
  static_cast<std::string*>(file)->append(static_cast<char*>(data), static_cast<std::size_t>(size));
}

std::string png(int width, int height, int channels, const Pixels& pixels) {
  std::string file;
  stbi_write_png_to_func(append, &file, width, height, channels, pixels.data(), 0);
  return file;
}

/// Grey blocks of 8 by 8, which JPEG keeps exactly: 40 80 120 above 160 200 240.
std::string blocks_jpeg() {
  Pixels pixels;
  for (int y = 0; y < 16; ++y) {
    for (int x = 0; x < 24; ++x)
      pixels.push_back(static_cast<std::uint8_t>(40 * (y / 8 * 3 + x / 8 + 1)));
  }
  std::string file;
  stbi_write_jpg_to_func(append, &file, 24, 16, 1, pixels.data(), 100);
  return file;
}

std::string with_orientation(std::string jpeg, char orientation, bool big_endian) {
  const std::string exif = big_endian
                               ? "MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0"s + orientation + '\0'
                               : "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + orientation + "\0\0"s;
  return jpeg.insert(2, "\xFF\xE1\0"s + static_cast<char>(exif.size() + 8) + "Exif\0\0"s + exif);
}

Port port(const Shape& shape, bp_element element = BP_F32) {
  return {"image", element, shape, std::vector<std::string>(shape.size())};
}

TEST(Picture, EveryExifOrientationIsTurnedUpright) {
  const char* expected[] = {"123/456/",  "321/654/",  "654/321/",  "456/123/",
                            "14/25/36/", "41/52/63/", "63/52/41/", "36/25/14/"};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    for (const bool big_endian : {false, true}) {
      const Picture picture(with_orientation(blocks_jpeg(), orientation, big_endian), 1);
      std::string seen;
      for (int y = 4; y < picture.height(); y += 8) {
        for (int x = 4; x < picture.width(); x += 8)
          seen += concat(std::lround(picture.at(x, y, 0) / 40));
        seen += '/';
      }
      EXPECT_EQ(seen, expected[orientation - 1]);
    }
  }
}

TEST(Picture, TransparencyShowsWhite) {
  const Picture picture(png(2, 1, 4, {10, 20, 30, 255, 10, 20, 30, 0}), 3);
  EXPECT_EQ(picture.at(0, 0, 1), 20);
  EXPECT_EQ(picture.at(1, 0, 1), 255);
}

TEST(Picture, ACutFileIsRefused) {
  for (const std::string& file : {blocks_jpeg(), png(16, 16, 1, Pixels(256, 7))}) {
    for (std::size_t length = 8; length + 12 < file.size(); ++length) {
      EXPECT_THAT([&] { Picture(file.substr(0, length), 3); },
                  ThrowsMessage<Error>(HasSubstr("cut short")))
          << length << " of " << file.size();
    }
  }
}

TEST(Picture, TooManyPixelsAreRefusedBeforeDecoding) {
  std::string file = png(1, 1, 1, {0});
  file.replace(16, 8, "\0\0\x50\0\0\0\x50\0"s);
  EXPECT_THAT([&] { Picture(file, 3); }, ThrowsMessage<Error>(HasSubstr("20480x20480 pixels")));
}

TEST(PictureTensor, TheInputsShapeDecidesTheLayout) {
  const std::pair<Shape, Shape> cases[] = {
      {{-1, 3, -1, -1}, {1, 3, 224, 224}}, {{-1, 96, 96, 3}, {1, 96, 96, 3}},
      {{4, 1, 28, 28}, {4, 1, 28, 28}},    {{3, 32, 32}, {3, 32, 32}},
      {{-1, 28, 28}, {1, 28, 28}},         {{-1, 784}, {1, 784}}};
  for (const auto& [declared, expected] : cases) {
    const HostTensor tensor = picture_tensor(png(1, 1, 1, {255}), port(declared)).tensor;
    EXPECT_EQ(tensor.type, (TensorType{BP_F32, expected}));
    EXPECT_GE(tensor.at(tensor.type.count() - 1), 1);
  }
}

TEST(PictureTensor, AnInputThatHoldsNoPictureIsRefused) {
  for (const Port& input : {port({1, 10}), port({1, 18, 19, 19}), port({1, 3, 8, 8}, BP_I64)}) {
    EXPECT_THAT([&] { picture_tensor(png(1, 1, 1, {0}), input); },
                ThrowsMessage<Error>(HasSubstr("it is a picture, but the input is")));
  }
}

TEST(PictureTensor, AGreyInputGetsTheWholePictureFromZeroToOne) {
  const HostTensor tensor =
      picture_tensor(png(2, 2, 1, {0, 51, 102, 255}), port({1, 1, 2, 2})).tensor;
  EXPECT_EQ(describe_values(tensor), "0, 0.2, 0.4, 1");
}

TEST(PictureTensor, AColourInputIsNormalizedAndAByteInputIsNot) {
  const std::string file = png(1, 1, 3, {255, 0, 51});
  const HostTensor planes = picture_tensor(file, port({1, 3, 2, 2})).tensor;
  EXPECT_NEAR(planes.at(3), (1 - 0.485) / 0.229, 1e-6);
  EXPECT_NEAR(planes.at(4), (0 - 0.456) / 0.224, 1e-6);
  EXPECT_NEAR(planes.at(8), (0.2 - 0.406) / 0.225, 1e-6);
  EXPECT_EQ(picture_tensor(file, port({1, 2, 2, 3}, BP_U8)).tensor.view().substr(3, 3),
            "\xFF\0\x33"s);
}

TEST(PictureTensor, APhotographLosesItsMarginsToTheCrop) {
  Pixels framed(std::size_t{512} * 256, 0);
  for (std::size_t y = 16; y < 240; ++y) std::fill_n(&framed[y * 512 + 144], 224, 255);
  const HostTensor tensor =
      picture_tensor(png(512, 256, 1, framed), port({1, 3, 224, 224}, BP_U8)).tensor;
  EXPECT_EQ(tensor.view().find_first_not_of('\xFF'), std::string_view::npos);
}

}  // namespace
}  // namespace backplane::cli
