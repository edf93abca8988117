#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace backplane::cli {

/// Grey pictures of one size, each with a label.
struct LabelledImages {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::vector<std::uint8_t> pixels;
  std::vector<std::uint8_t> labels;
  std::string labels_path;  ///< For messages.

  std::size_t count() const { return labels.size(); }
  std::size_t area() const { return static_cast<std::size_t>(height * width); }
};

struct Dataset {
  LabelledImages train;
  LabelledImages test;
};

/// Reads the four IDX files of a data set in MNIST's format, gzipped or not.
Dataset read_dataset(const std::string& directory);

/// Tells one set of pictures and labels from another.
std::uint32_t checksum(const LabelledImages& images);

}  // namespace backplane::cli
