#pragma once

#include <backplane/host/object.h>
#include <gmock/gmock.h>

#include <thread>

#include "adder.hpp"
#include "fixtures/vendor.hpp"
#include "support/failure.hpp"
#include "support/files.hpp"

namespace backplane::testing {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Where the plugin of that name was built.
inline std::string plugin_file(const std::string& name) {
  return build_path((name == "slow" ? "tests/slow" : "lib/backplane") +
                    ("/libbackplane_" + name + ".so"));
}

inline RuntimeOptions options_for(const std::string& plugin) {
  return {.plugin_paths = {plugin_file(plugin)}, .threads = 2, .skip_trials = true};
}

/// Whether the plugin was built and has a device here.
inline bool has_device(const std::string& plugin) {
  try {
    return !Runtime({.plugin_paths = {plugin_file(plugin)}}).devices().empty();
  } catch (const Error&) {
    return false;
  }
}

template <class Condition>
void await(Condition&& holds) {
  while (!holds()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

/// Checks that nothing of the slow plugin is left after the test.
class VendorTest : public ::testing::Test {
 protected:
  VendorTest() {
    vendor().hold = false;
    vendor().delay_us = 0;
    vendor().journal_size = 0;
  }
  ~VendorTest() override { EXPECT_EQ(vendor().live_objects, 0); }
};

/// Keeps the slow plugin's work from beginning, for as long as it lives.
struct Hold {
  Hold() { vendor().hold = true; }
  ~Hold() { end(); }
  static void end() { vendor().hold = false; }
};

class SlowDevice : public VendorTest {
 protected:
  SlowDevice() { adder.queue.wait(); }

  Runtime runtime{options_for("slow")};
  Adder adder{runtime.open()};
};

/// For promises that hold on a synchronous, an asynchronous and a real GPU plugin alike.
class EachPlugin : public VendorTest, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !has_device("cuda")) GTEST_SKIP() << "needs a GPU";
    vendor().delay_us = 200;
  }
  Runtime make_runtime() const { return Runtime(options_for(GetParam())); }
};

inline std::string plugin_name(const ::testing::TestParamInfo<std::string>& info) {
  return info.param;
}

#define FOR_PLUGINS(suite, ...) \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::Values(__VA_ARGS__), plugin_name)
#define FOR_EACH_PLUGIN(suite) FOR_PLUGINS(suite, "slow", "cpu_generic", "cuda")

}  // namespace backplane::testing
