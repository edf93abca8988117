// What `backplane run` says about an output.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "host_tensor.hpp"

namespace backplane::cli {

/// The values of a small tensor; else their range and mean, and how many are not finite.
std::string describe_values(const HostTensor& tensor);

/// The number of classes if the type could be scores, as in [classes], [batch, classes] or
/// [batch, classes, 1, 1]; else 0.
std::int64_t class_count(const TensorType& type);

struct RankedClass {
  std::int64_t index;
  double score;
  /// The score itself if its row already sums to one; else its softmax.
  double probability;
};

/// The five best classes of one row of scores, best first. NaN ranks last.
std::vector<RankedClass> top_classes(const HostTensor& scores, std::int64_t row);

}  // namespace backplane::cli
