#pragma once

#include <gmock/gmock.h>

#include <backplane/backplane.hpp>
#include <backplane/train.hpp>
#include <random>

#include "support/files.hpp"

namespace backplane::testing {

class TrainingTest : public ::testing::Test {
 protected:
  static std::vector<float> noise(std::int64_t count, unsigned seed = 1) {
    std::mt19937 random(seed);
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>()(random);
    return values;
  }

  Runtime runtime{RuntimeOptions{.threads = 2, .skip_trials = true}};
  Device device = runtime.open("cpu");
  TemporaryDirectory directory;
};

inline auto FailsWith(const std::string& text) {
  return ::testing::ThrowsMessage<Error>(::testing::HasSubstr(text));
}

inline auto AllNear(const std::vector<float>& expected, float tolerance = 1e-5F) {
  return ::testing::Pointwise(::testing::FloatNear(tolerance), expected);
}

}  // namespace backplane::testing
