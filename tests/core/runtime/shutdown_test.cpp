#include <algorithm>

#include "rig.hpp"

namespace backplane::testing {
namespace {

using Shutdown = SlowDevice;
using ShutdownOf = EachPlugin;
FOR_EACH_PLUGIN(ShutdownOf);

std::vector<Ended> journal() {
  return {vendor().journal.begin(), vendor().journal.begin() + vendor().journal_size};
}

TEST_F(Shutdown, KeepsItsOrderEvenForParentsWhoseHandlesAreGone) {
  Adder orphans(runtime.open());
  const Constant unused = adder.device.constant({1}, Floats(1));
  vendor().delay_us = 1000;
  for (int i = 0; i < 3; ++i) orphans.run();
  orphans.queue.reset();
  orphans.device.reset();
  runtime.shutdown();
  const std::vector<Ended> ended = journal();
  EXPECT_TRUE(std::ranges::is_sorted(ended));
  EXPECT_EQ(std::ranges::count(ended, Ended::buffer), 4);
  EXPECT_EQ(ended.back(), Ended::plugin);
  EXPECT_EQ(vendor().live_objects, 0);
}

TEST_F(Shutdown, LeavesHandlesThatNeedOnlyBeReleased) {
  runtime.shutdown();
  EXPECT_EQ(bp_runtime_shutdown(runtime.handle()), BP_OK);
  EXPECT_EQ(status_of([&] { adder.run(); }), BP_SHUT_DOWN);
  EXPECT_EQ(status_of([&] { runtime.open(); }), BP_SHUT_DOWN);
  const bp_handle plan = adder.plan.detach();
  EXPECT_EQ(bp_release(plan), BP_OK);
  EXPECT_EQ(bp_release(plan), BP_INVALID_HANDLE);
}

TEST_F(Shutdown, WaitsForACallInProgressAndRefusesNewOnes) {
  const Hold hold;
  adder.run();
  std::jthread reader([&] { EXPECT_EQ(adder.queue.read<float>(adder.y), Floats(16, 3)); });
  await([] { return vendor().waiters == 1; });
  std::jthread first([&] { runtime.shutdown(); });
  std::jthread second([&] {
    runtime.shutdown();
    EXPECT_EQ(vendor().live_objects, 0);
  });
  await([&] { return status_of([&] { adder.device.info(); }) == BP_SHUT_DOWN; });
  EXPECT_GT(vendor().live_objects, 0);
  Hold::end();
}

TEST_F(Shutdown, ServesALibrarysCallToItsEndAndThenDestroysItsObjectFirst) {
  static constexpr bp_object_kind kind{
      sizeof kind, "probe", [](void* live) { *static_cast<int*>(live) = vendor().live_objects; }};
  int live_when_destroyed = 0;
  const Handle object(
      detail::get<bp_handle>(bp_object_create, runtime.handle(), &kind, &live_when_destroyed));
  const int live = vendor().live_objects;
  detail::get<void*>(bp_object_enter, object.handle(), &kind);
  std::thread closer([&] { runtime.shutdown(); });
  await([&] {
    void* entered = nullptr;
    const bp_status status = bp_object_enter(object.handle(), &kind, &entered);
    if (status == BP_OK) bp_object_leave(object.handle());
    return status == BP_SHUT_DOWN;
  });
  EXPECT_TRUE(adder.gives_the_sum());
  bp_object_leave(object.handle());
  closer.join();
  EXPECT_EQ(live_when_destroyed, live);
}

TEST_F(Shutdown, KeepsAPluginWithMemoryOnLoanUntilItIsReturned) {
  Loan loan = adder.x.lend(BP_MEMORY_DEVICE);
  runtime.shutdown();
  EXPECT_EQ(loan.data<float>()[0], 2);
  EXPECT_EQ(vendor().live_objects, 3);
  loan.reset();
  EXPECT_EQ(vendor().live_objects, 0);
}

TEST_F(Shutdown, LeavesASecondRuntimeAlone) {
  const Adder other(Runtime(options_for("slow")).open());
  runtime.shutdown();
  EXPECT_TRUE(other.gives_the_sum());
}

TEST_F(Shutdown, UnloadingAPluginInUseListsWhatHoldsIt) {
  EXPECT_EQ(bp_runtime_unload(runtime.handle(), "slow"), BP_IN_USE);
  EXPECT_THAT(bp_last_error(), HasSubstr("1 device, 1 queue, 2 buffers, 1 constant, 1 plan"));
  EXPECT_TRUE(adder.gives_the_sum());
  { const Adder moved_out = std::move(adder); }
  runtime.unload("slow");
  EXPECT_EQ(vendor().live_objects, 0);
  EXPECT_TRUE(Adder(runtime.open()).gives_the_sum());
}

TEST_F(Shutdown, UnloadingNeedsThePluginsName) {
  EXPECT_EQ(bp_runtime_unload(runtime.handle(), "slow:0"), BP_INVALID_ARGUMENT);
  { const Adder moved_out = std::move(adder); }
  runtime.unload("slow");
  EXPECT_EQ(bp_runtime_unload(runtime.handle(), "slow"), BP_OK);
}

TEST(Log, ALevelFromALaterReleaseIsUnsupported) {
  bp_runtime_options options{};
  options.size = sizeof options;
  options.log_level = BP_LOG_DEBUG + 1;
  bp_runtime runtime = 0;
  EXPECT_EQ(bp_runtime_create(&options, &runtime), BP_UNSUPPORTED);
}

TEST(Log, GetsTheStepsOfAShutdownAndCannotCallBack) {
  std::vector<std::string> lines;
  RuntimeOptions options = options_for("cpu_generic");
  options.log_level = BP_LOG_INFO;
  options.log_user = &lines;
  options.log = [](void* user, bp_log_level /*level*/, const char* text) {
    static_cast<std::vector<std::string>*>(user)->emplace_back(text);
    EXPECT_EQ(bp_runtime_rescan(1), BP_IN_USE);
  };
  const Runtime runtime(options);
  const Adder adder(runtime.open());
  lines.clear();
  runtime.shutdown();
  EXPECT_THAT(lines,
              ElementsAre("shutdown: refuse new work", "shutdown: wait for calls in progress",
                          "shutdown: drain queues", "shutdown: release plans",
                          "shutdown: release constants", "shutdown: release buffers",
                          "shutdown: close queues", "shutdown: close devices",
                          "shutdown: stop and unload plugins", HasSubstr("stop plugin cpu_generic"),
                          HasSubstr("unload plugin cpu_generic")));
}

TEST_P(ShutdownOf, OrAnUnloadLetsOtherThreadsFinishOrFailCleanly) {
  const Device keeps_the_driver = make_runtime().open();
  for (int round = 0; round < 10; ++round) {
    const Runtime runtime = make_runtime();
    std::atomic<int> sums{0};
    std::vector<std::jthread> threads;
    for (int t = 0; t < 3; ++t) {
      threads.emplace_back([&] {
        const auto work = [&] {
          for (;; ++sums) ASSERT_TRUE(Adder(runtime.open()).gives_the_sum());
        };
        EXPECT_EQ(status_of(work), BP_SHUT_DOWN) << bp_last_error();
      });
    }
    await([&] {
      EXPECT_THAT(bp_runtime_unload(runtime.handle(), GetParam().c_str()),
                  ::testing::AnyOf(BP_OK, BP_IN_USE));
      return sums > round || HasFailure();
    });
    runtime.shutdown();
    EXPECT_EQ(vendor().live_objects, GetParam() == "slow" ? 2 : 0);
  }
}

}  // namespace
}  // namespace backplane::testing
