#pragma once

#include <backplane/abi/tensor_type.hpp>
#include <cstdint>
#include <string>
#include <vector>

namespace backplane::cli {

/// All the samples of a data set together take at most this much memory.
inline constexpr std::uint64_t max_data_bytes = std::uint64_t{8} << 30;

/// Tensors of one type, each with a label.
struct Samples {
  TensorType type;  ///< Of one.
  std::vector<char> bytes;
  std::vector<std::int32_t> labels;
  std::string labels_path;  ///< For messages.

  std::size_t count() const { return labels.size(); }
  const char* at(std::size_t index) const { return bytes.data() + index * type.bytes(); }
};

struct Dataset {
  Samples train;
  Samples test;
  const char* noun = "pictures";
  /// The classes' names, where the data has them.
  std::vector<std::string> names = {};
  /// 0 if the data does not say how many there are.
  std::int64_t classes = 0;
  /// For bytes that are standardized by colour: how far apart one pixel's colours lie. Else 0.
  std::int64_t colour_stride = 0;
};

/// Moves that share of each class from `train` to `test`. A class keeps one sample at least.
void hold_back(Dataset& data, double share, std::uint32_t seed);

/// The numbers below `count`, in an order that is the same with every standard library.
std::vector<std::size_t> shuffled(std::size_t count, std::uint32_t seed, std::uint64_t epoch);

/// Tells one set of samples and labels from another.
std::uint32_t checksum(const Samples& samples);

}  // namespace backplane::cli
