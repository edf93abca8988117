#pragma once

#include <backplane/train/layers.hpp>

namespace backplane::cli {

/// The built-in classifier. It gives the logarithm of each class's probability.
inline Layer digits(std::int64_t classes = 10, bool with_dropout = true) {
  using namespace layers;
  const double dropped = with_dropout ? 1 : 0;
  return sequential({convolution(32, 3), relu, convolution(64, 3), relu, max_pool(2),
                     dropout(0.25 * dropped), flatten, linear(128), relu, dropout(0.5 * dropped),
                     linear(classes), log_probabilities});
}

}  // namespace backplane::cli
