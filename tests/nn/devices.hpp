#pragma once

#include <gtest/gtest.h>

#include <backplane/nn.hpp>
#include <cstdlib>

namespace backplane::testing {

/// A test for each shipped plugin, which is skipped where this machine cannot run the plugin.
class OnEachPlugin : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    // Where Vulkan is only software, these tests would take hours.
    const char* chosen = std::getenv("BACKPLANE_TEST_DEVICE");
    if (GetParam() == "vulkan" && (chosen == nullptr || GetParam() != chosen)) {
      GTEST_SKIP() << "needs a GPU, and BACKPLANE_TEST_DEVICE=vulkan";
    }
    try {
      device_ = runtime_.open(GetParam());
    } catch (const Error& error) {
      if (error.status() != BP_NO_DEVICE || GetParam() == "cpu_generic") throw;
      GTEST_SKIP() << (GetParam() == "cuda" ? "needs a GPU" : error.what());
    }
  }

  Runtime runtime_;
  Device device_;
};

inline std::string plugin_name(const ::testing::TestParamInfo<std::string>& test) {
  return test.param;
}

}  // namespace backplane::testing

#define BACKPLANE_ON_EACH_PLUGIN(suite)                                                      \
  INSTANTIATE_TEST_SUITE_P(                                                                  \
      , suite, ::testing::Values("cpu_generic", "cpu_avx2", "cpu_avx512", "cuda", "vulkan"), \
      plugin_name)
