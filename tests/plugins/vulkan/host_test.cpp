// The plugin in a process of its own, on this machine's device, with faults added.
#include "core/loader/fixtures.hpp"

namespace backplane::testing {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class VulkanHost : public ::testing::Test {
 protected:
  void SetUp() override {
    // Only the helper may meet the real loader, since other tests here want a fake one.
    const TemporaryDirectory no_plugins;
    const Report report(Runtime({.plugin_paths = {no_plugins.path()}}), "vulkan");
    if (report.count("/machine/vulkan/devices") == 0) GTEST_SKIP() << "needs a GPU, or lavapipe";
    loader_ = report.text("/machine/vulkan/path");
  }

  ProcessResult host(const std::string& mode, const std::string& setting = "UNUSED=") const {
    const char* const path = std::getenv("LD_LIBRARY_PATH");
    return run_process({build_path("tests/vulkan_host"), mode},
                       {concat("LD_LIBRARY_PATH=", build_path("tests/faulty_loader"),
                               path != nullptr ? concat(':', path) : ""),
                        "REAL_VULKAN=" + loader_, setting});
  }

 private:
  std::string loader_;
};

TEST_F(VulkanHost, ALostDeviceSaysSoUntilItIsOpenedAgain) {
  for (const char* function : {"vkQueueSubmit", "vkWaitSemaphores"}) {
    const ProcessResult result = host(function);
    EXPECT_EQ(result.status, 0) << result.err;
    EXPECT_THAT(
        result.out,
        StartsWith("with the fault: BP_DEVICE_LOST\nafter it: BP_DEVICE_LOST\nreopened: BP_OK\n"));
    EXPECT_THAT(result.out, EndsWith("open devices 0\n"));
  }
}

TEST_F(VulkanHost, ADeviceThatWasFullGoesOnWorking) {
  EXPECT_THAT(host("vkAllocateMemory").out,
              StartsWith("with the fault: BP_OUT_OF_MEMORY\nafter it: BP_OK\n"));
}

TEST_F(VulkanHost, ExitAndShutdownAreCleanWithWorkInFlight) {
  const ProcessResult exited = host("exit"), shut_down = host("shutdown");
  EXPECT_EQ(exited.status, 0) << exited.err;
  EXPECT_EQ(shut_down.status, 0) << shut_down.err;
  EXPECT_THAT(shut_down.out, EndsWith("open devices 0\n"));
}

TEST_F(VulkanHost, APlanIsRecordedOnceWhateverItIsBoundTo) {
  const ProcessResult replayed = host("replay");
  EXPECT_EQ(replayed.status, 0) << replayed.err;
  EXPECT_THAT(replayed.out, ::testing::ContainsRegex("dispatches [1-9]"));
  EXPECT_EQ(replayed.out, host("once").out);
}

TEST_F(VulkanHost, AMisspelledSettingIsNamed) {
  EXPECT_THAT(host("once", "BACKPLANE_VULKAN_DISABLE=float64,matrixes").err,
              HasSubstr("names 'matrixes'; give any of matrices,"));
}

}  // namespace
}  // namespace backplane::testing
