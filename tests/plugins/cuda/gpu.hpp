#pragma once

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <backplane/backplane.hpp>

#include "support/failure.hpp"

namespace backplane::testing {

/// Skips without a GPU. With one, a plugin that cannot be opened is a failure.
class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "needs a GPU";
  }

  /// The trial has its own test, and takes longer than most of the others.
  Runtime runtime{RuntimeOptions{.skip_trials = true}};
};

/// Whether the GPU can run our own tensor-core kernels.
inline bool has_async_mma() {
  int capability = 0;
  EXPECT_EQ(cudaDeviceGetAttribute(&capability, cudaDevAttrComputeCapabilityMajor, 0), cudaSuccess);
  return capability >= 8;
}

}  // namespace backplane::testing
