#include <algorithm>
#include <random>
#include <set>

#include "rig.hpp"

namespace backplane::testing {
namespace {

using Handles = SlowDevice;
using HandlesOf = EachPlugin;
FOR_EACH_PLUGIN(HandlesOf);

TEST_F(Handles, ASecondReleaseIsAnErrorEvenAfterTheSlotWasReused) {
  const bp_handle old = adder.device.allocate(4).detach();
  EXPECT_EQ(bp_release(old), BP_OK);
  const Buffer fresh = adder.device.allocate(8);
  EXPECT_EQ(bp_release(old), BP_INVALID_HANDLE);
  EXPECT_THAT(bp_last_error(), HasSubstr("buffer's handle has been released"));
  EXPECT_EQ(fresh.size(), 8U);
  EXPECT_EQ(bp_release(0), BP_OK);
}

TEST_F(Handles, AValueIsNeverGivenOutTwice) {
  std::set<bp_handle> seen;
  for (int i = 0; i < 5000; ++i) ASSERT_TRUE(seen.insert(Graph().handle()).second);
}

TEST_F(Handles, TheWrongKindIsNamed) {
  EXPECT_EQ(bp_queue_wait(adder.x.handle(), 0, 0), BP_INVALID_HANDLE);
  EXPECT_STREQ(bp_last_error(), "expected a queue, but found the handle of a buffer");
  EXPECT_EQ(status_of([&] {
              adder.plan.run({{adder.queue.handle(), 0}}, {adder.y});
            }),
            BP_INVALID_HANDLE);
  EXPECT_THAT(bp_last_error(), HasSubstr("input 0 (float32[16]): expected a buffer"));
}

TEST_F(Handles, AnyOtherNumberIsRefused) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const bp_handle near = adder.plan.handle() ^ std::uint64_t{1} << (28 + i % 36);
    ASSERT_EQ(bp_release(near), BP_INVALID_HANDLE);
    ASSERT_EQ(bp_queue_cancel(random()), BP_INVALID_HANDLE);
  }
  EXPECT_TRUE(adder.gives_the_sum());
}

TEST_F(Handles, AFailedCallLeavesItsResultZero) {
  bp_buffer buffer = 7;
  EXPECT_EQ(bp_buffer_allocate(adder.device.handle(), 9, 4, &buffer), BP_UNSUPPORTED);
  EXPECT_EQ(buffer, 0U);
  EXPECT_EQ(bp_buffer_allocate(adder.device.handle(), 0, 4, nullptr), BP_INVALID_ARGUMENT);
}

TEST_F(Handles, OptionsOfANewerReleaseAreRefusedOnlyIfSet) {
  struct {
    bp_device_options known;
    std::uint64_t newer;
  } options{};
  options.known.size = sizeof options;
  bp_device device = 0;
  ASSERT_EQ(bp_device_open(runtime.handle(), "slow", &options.known, &device), BP_OK);
  bp_release(device);
  options.newer = 1;
  EXPECT_EQ(bp_device_open(runtime.handle(), "slow", &options.known, &device), BP_UNSUPPORTED);
}

TEST_F(Handles, WhatALaterReleaseMayDefineIsUnsupported) {
  bp_handle made = 0;
  for (const auto field : {&bp_runtime_options::flags, &bp_runtime_options::reserved}) {
    bp_runtime_options options{};
    options.size = sizeof options;
    options.*field = 1U << 30U;
    EXPECT_EQ(bp_runtime_create(&options, &made), BP_UNSUPPORTED);
  }
  EXPECT_EQ(bp_buffer_allocate(adder.device.handle(), 9, 4, &made), BP_UNSUPPORTED);
  Graph graph;
  const Value x = graph.input({BP_F32, {1}});
  EXPECT_EQ(bp_builder_set_precision(graph.handle(), 9), BP_UNSUPPORTED);
  EXPECT_EQ(status_of([&] { graph.input({99, {1}}); }), BP_UNSUPPORTED);
  EXPECT_EQ(status_of([&] { node(999, {x}); }), BP_UNSUPPORTED);
  EXPECT_EQ(status_of([&] { node(BP_OP_NEG, {x}, {{999, 1}}); }), BP_UNSUPPORTED);
}

TEST_F(Handles, ASizeThatNoReleaseHadIsRefused) {
  for (std::uint32_t size = 0; size < sizeof(bp_device_options); ++size) {
    const bp_device_options options{size, 0, 1, nullptr, 0};
    bp_device device = 0;
    EXPECT_EQ(bp_device_open(runtime.handle(), "slow", &options, &device), BP_INVALID_ARGUMENT);
    bp_device_info info{};
    info.size = size;
    EXPECT_EQ(bp_device_get_info(adder.device.handle(), &info), BP_INVALID_ARGUMENT);
  }
}

TEST_F(Handles, AResultOfANewerReleaseEndsInZeros) {
  struct {
    bp_device_info known{};
    std::uint64_t newer = 7;
  } item;
  std::uint32_t count = 0;
  ASSERT_EQ(bp_device_list(runtime.handle(), "slow", &item.known, sizeof item, 1, &count), BP_OK);
  EXPECT_EQ(item.known.size, sizeof item.known);
  EXPECT_EQ(item.newer, 0U);
}

TEST_F(Handles, ADuplicateOutlivesItsOriginal) {
  Buffer twin(detail::get<bp_buffer>(bp_duplicate, adder.x.handle()));
  adder.x = std::move(twin);
  EXPECT_TRUE(adder.gives_the_sum());
}

TEST_F(Handles, ALibrarysObjectIsDestroyedAfterItsLastCall) {
  static constexpr bp_object_kind kind{sizeof kind, "counter",
                                       [](void* count) { ++*static_cast<int*>(count); }};
  static constexpr bp_object_kind other{sizeof other, "session", [](void*) {}};
  int destroyed = 0;
  const auto handle = detail::get<bp_handle>(bp_object_create, runtime.handle(), &kind, &destroyed);
  void* object = nullptr;
  EXPECT_EQ(bp_object_enter(handle, &other, &object), BP_INVALID_HANDLE);
  EXPECT_STREQ(bp_last_error(), "expected a session, but found the handle of a counter");
  ASSERT_EQ(bp_object_enter(handle, &kind, &object), BP_OK);
  EXPECT_EQ(object, &destroyed);
  EXPECT_EQ(bp_release(handle), BP_OK);
  EXPECT_EQ(destroyed, 0);
  bp_object_leave(handle);
  EXPECT_EQ(destroyed, 1);
  EXPECT_EQ(bp_object_enter(handle, &kind, &object), BP_INVALID_HANDLE);
  EXPECT_STREQ(bp_last_error(), "this counter's handle has been released");
}

std::vector<bp_handle> detach_all(Runtime& runtime, Adder& adder) {
  return {runtime.detach(), adder.device.detach(), adder.queue.detach(), adder.x.detach(),
          adder.y.detach(), adder.ones.detach(),   adder.plan.detach()};
}

TEST_P(HandlesOf, CanBeReleasedInAnyOrderWithWorkInFlight) {
  const Runtime keeps_the_driver = make_runtime();
  const Device context = keeps_the_driver.open();
  std::mt19937 random(2);
  for (int round = 0; round < 30; ++round) {
    Runtime runtime = make_runtime();
    Adder adder(runtime.open());
    for (int i = 0; i < 3; ++i) adder.run();
    std::vector<bp_handle> handles = detach_all(runtime, adder);
    std::ranges::shuffle(handles, random);
    for (const bp_handle handle : handles) ASSERT_EQ(bp_release(handle), BP_OK);
    for (const bp_handle handle : handles) ASSERT_EQ(bp_release(handle), BP_INVALID_HANDLE);
  }
}

TEST_P(HandlesOf, OfTwoThreadsThatReleaseDuringRunsExactlyOneSucceeds) {
  const Runtime runtime = make_runtime();
  const Device context = runtime.open();
  for (int round = 0; round < 30; ++round) {
    Runtime none(bp_handle{});
    Adder adder(runtime.open());
    const bp_plan plan = adder.plan.handle();
    const bp_binding x = adder.x;
    const bp_binding y = adder.y;
    std::vector<bp_handle> handles = detach_all(none, adder);
    std::erase(handles, 0);
    std::ranges::shuffle(handles, std::mt19937(round));
    std::atomic<int> runs{0};
    std::atomic<int> released{0};
    const auto release_all = [&] {
      await([&] { return runs > round % 3; });  // A GPU captures its graph on the second run.
      for (const bp_handle handle : handles) released += bp_release(handle) == BP_OK ? 1 : 0;
    };
    std::thread first(release_all);
    std::thread second(release_all);
    bp_status status = BP_OK;
    for (; status == BP_OK; ++runs) {
      status = bp_plan_run(plan, &x, 1, &y, 1, nullptr);
      if (runs > 8) std::this_thread::sleep_for(std::chrono::microseconds(300));
    }
    first.join();
    second.join();
    EXPECT_EQ(status, BP_INVALID_HANDLE);
    EXPECT_EQ(released, 6);
  }
}

}  // namespace
}  // namespace backplane::testing
