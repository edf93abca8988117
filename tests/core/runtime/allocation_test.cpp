#include <cstdlib>

#include "rig.hpp"
#include "support/failing_new.hpp"

namespace backplane::testing {
namespace {

using AllocationsOf = EachPlugin;
FOR_PLUGINS(AllocationsOf, "slow", "cpu_generic");

TEST_P(AllocationsOf, FailingTheNthForEveryNGivesAnErrorNoLeakAndARetryThatWorks) {
  vendor().delay_us = 0;
  const RuntimeOptions options = options_for(GetParam());
  const auto use = [](const Runtime& runtime) {
    const Adder adder(runtime.open());
    const Loan loan = adder.device.allocate(64, BP_MEMORY_HOST).lend();
    adder.plan.profile({adder.x}, {adder.y});
    adder.device.trim();
    if (!adder.gives_the_sum()) std::abort();
  };
  use(Runtime(options));
  for (long n = 1; until_failure <= 0; ++n) {
    const long before = live;
    bp_status status = BP_OK;
    bp_status retry = BP_OK;
    {
      Runtime runtime(bp_handle{});
      until_failure = n;
      status = status_of([&] {
        runtime = Runtime(options);
        use(runtime);
      });
      const long left = std::exchange(until_failure, 0);
      if (runtime) retry = status_of([&] { use(runtime); });
      until_failure = left;
    }
    const long leaked = live - before;
    const long left = std::exchange(until_failure, 0);
    ASSERT_TRUE(status == BP_OK || status == BP_OUT_OF_MEMORY || status == BP_NO_DEVICE)
        << n << ": " << bp_last_error();
    ASSERT_EQ(retry, BP_OK) << n << ": " << bp_last_error();
    ASSERT_EQ(leaked, 0) << n;
    until_failure = left;
  }
  until_failure = 0;
}

TEST_P(AllocationsOf, AShutdownEndsEverythingWhicheverFails) {
  for (long n = 1; n < 12; ++n) {
    const Runtime runtime = make_runtime();
    const Adder adder(runtime.open());
    adder.run();
    until_failure = n;
    const bp_status status = bp_runtime_shutdown(runtime.handle());
    until_failure = 0;
    ASSERT_EQ(status, BP_OK);
    ASSERT_EQ(vendor().live_objects, 0);
  }
}

TEST(Allocations, ARepeatedRunOnTheCpuMakesNone) {
  const Adder adder(Runtime(options_for("cpu_generic")).open(), 1 << 18);
  adder.run();
  const long before = allocations;
  adder.run();
  adder.plan.run({adder.y}, {adder.x});
  adder.queue.wait();
  EXPECT_EQ(allocations, before);
}

}  // namespace
}  // namespace backplane::testing
