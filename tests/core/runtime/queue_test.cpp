#include <cstring>

#include "rig.hpp"

namespace backplane::testing {
namespace {

using namespace std::chrono_literals;
using Queues = SlowDevice;
using QueuesOf = EachPlugin;
FOR_EACH_PLUGIN(QueuesOf);

/// A copy of some values in a page of its own, which is unmapped at the end of the call.
template <class T>
class Fleeting {
 public:
  explicit Fleeting(const std::vector<T>& values) : page_(kit::map_huge_pages(size)) {
    std::memcpy(page_, values.data(), values.size() * sizeof(T));
  }
  ~Fleeting() { kit::unmap_pages(page_, size); }
  const T* get() const { return static_cast<const T*>(page_); }

 private:
  static constexpr std::size_t size = 4096;
  void* page_;
};

TEST_P(QueuesOf, KeepNoArgumentAfterTheCall) {
  const Runtime runtime = make_runtime();
  const Adder adder(runtime.open(), 2);
  const Hold hold;
  const Constant tens = adder.device.constant({BP_F32, {2}}, Fleeting<float>({10, 20}).get(), 8);
  const Plan plan = adder.queue.prepare(add_constant_graph(2),
                                        {Fleeting<bp_constant>({tens}).get(), std::size_t{1}});
  adder.queue.write(adder.x, Fleeting<float>({1, 2}).get(), 8);
  check(bp_plan_run(plan.handle(), Fleeting<bp_binding>({adder.x}).get(), 1,
                    Fleeting<bp_binding>({adder.y}).get(), 1, nullptr));
  Hold::end();
  EXPECT_THAT(adder.queue.read<float>(adder.y), ElementsAre(11, 22));
}

TEST_P(QueuesOf, OneDeviceOrderTheirWorkWithEvents) {
  const Runtime runtime = make_runtime();
  const Adder adder(runtime.open());
  const Queue second = adder.device.create_queue();
  const Plan plan = second.prepare(add_constant_graph(16), {adder.ones});
  const Hold hold;
  for (int i = 0; i < 10; ++i) {
    second.wait_for(adder.queue, adder.run());
    adder.queue.wait_for(second, plan.run({adder.y}, {adder.x}));
  }
  Hold::end();
  EXPECT_EQ(adder.queue.read<float>(adder.x), Floats(16, 22));
}

TEST_P(QueuesOf, ManyThreadsGiveRightResultsSideBySide) {
  const Runtime runtime = make_runtime();
  const Adder shared(runtime.open());
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      const Queue own = shared.device.create_queue();
      const Queue& queue = t < 2 ? shared.queue : own;
      const Plan plan = queue.prepare(add_constant_graph(16), {shared.ones});
      for (int i = 0; i < 50; ++i) {
        const Buffer x = shared.device.allocate(64);
        const Buffer y = shared.device.allocate(64);
        queue.write(x, Floats(16, static_cast<float>(t * i)));
        plan.run({x}, {y});
        ASSERT_EQ(queue.read<float>(y), Floats(16, static_cast<float>(t * i + 1)));
      }
    });
  }
}

TEST_P(QueuesOf, CopyThroughHostBuffers) {
  const Runtime runtime = make_runtime();
  const Adder adder(runtime.open());
  const Buffer pinned = adder.device.allocate(64, BP_MEMORY_HOST);
  const Loan loan = pinned.lend();
  std::fill_n(loan.data<float>(), 16, 5.0F);
  adder.queue.copy(adder.x, pinned, 64);
  adder.run();
  adder.queue.wait(adder.queue.copy(pinned.at(4), adder.y, 8));
  EXPECT_THAT(Floats(loan.data<float>(), loan.data<float>() + 4), ElementsAre(5, 6, 6, 5));
}

TEST_P(QueuesOf, RefuseCopiesOutOfBoundsOrOntoThemselves) {
  const Runtime runtime = make_runtime();
  const Adder adder(runtime.open());
  const Queue& queue = adder.queue;
  char bytes[8] = {};
  EXPECT_EQ(status_of([&] { queue.write(adder.x.at(60), bytes, 8); }), BP_INVALID_ARGUMENT);
  EXPECT_STREQ(bp_last_error(), "8 bytes at offset 60 do not fit in a buffer of 64 bytes");
  EXPECT_EQ(status_of([&] { queue.read(adder.x.at(UINT64_MAX), bytes, 2); }), BP_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { queue.copy(adder.y, adder.x.at(1), UINT64_MAX); }),
            BP_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { queue.copy(adder.x.at(4), adder.x, 8); }), BP_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { queue.write(adder.x.at(64), nullptr, 0); }), BP_OK);
  EXPECT_TRUE(adder.gives_the_sum());
}

TEST_F(Queues, AWaitTimesOutAndPolls) {
  const Hold hold;
  const bp_ticket ticket = adder.run();
  EXPECT_FALSE(adder.queue.wait(ticket, 0ns));
  EXPECT_FALSE(adder.queue.wait(ticket, 1ms));
  EXPECT_TRUE(adder.queue.wait(ticket - 1, 0ns));
  EXPECT_EQ(bp_queue_wait(adder.queue.handle(), ticket + 1, 0), BP_INVALID_ARGUMENT);
  Hold::end();
  EXPECT_TRUE(adder.queue.wait(ticket, 1h));
}

TEST_F(Queues, AQueueOfAnotherDeviceIsWaitedForOnTheHost) {
  const Adder other(runtime.open());
  vendor().delay_us = 2000;
  adder.queue.wait_for(other.queue, other.run());
  EXPECT_TRUE(other.queue.wait(BP_ALL_WORK, 0ns));
}

TEST_F(Queues, CancellingEndsQueuedRunsAndSparesLaterOnes) {
  const Hold hold;
  adder.run();
  adder.queue.cancel();
  EXPECT_EQ(status_of([&] { adder.queue.wait(); }), BP_CANCELLED);
  Hold::end();
  EXPECT_TRUE(adder.gives_the_sum());
}

TEST_F(Queues, ALateFailureReachesTheHostOnceEvenIfTheCoreMetItFirst) {
  vendor().fail_next_run = BP_FAILED;
  adder.run();
  adder.device.trim();
  EXPECT_EQ(status_of([&] { adder.queue.wait(); }), BP_FAILED);
  EXPECT_STREQ(bp_last_error(), "slow:0: a run failed");
  EXPECT_TRUE(adder.gives_the_sum());
}

TEST_F(Queues, AStatusThatTheCoreDoesNotKnowIsAFailure) {
  vendor().fail_next_run = 999;
  EXPECT_EQ(status_of([&] { adder.gives_the_sum(); }), BP_FAILED);
}

TEST_F(Queues, ALostDeviceStaysLostWhileReleasesAndOtherDevicesWork) {
  vendor().fail_next_run = BP_DEVICE_LOST;
  EXPECT_EQ(status_of([&] { adder.gives_the_sum(); }), BP_DEVICE_LOST);
  EXPECT_EQ(status_of([&] { adder.run(); }), BP_DEVICE_LOST);
  EXPECT_EQ(status_of([&] { adder.queue.wait(); }), BP_DEVICE_LOST);
  EXPECT_EQ(status_of([&] { adder.device.create_queue(); }), BP_DEVICE_LOST);
  EXPECT_EQ(status_of([&] { adder.device.allocate(4); }), BP_DEVICE_LOST);
  EXPECT_STREQ(bp_last_error(), "slow:0 is lost: a run failed");
  EXPECT_EQ(bp_release(adder.plan.detach()), BP_OK);
  EXPECT_TRUE(Adder(adder.device.reopen()).gives_the_sum());
  EXPECT_TRUE(Adder(Runtime(options_for("cpu_generic")).open()).gives_the_sum());
}

TEST_F(SlowDevice, ADeferredVerdictFailsTheFirstWaitThatCoversItsWork) {
  std::vector<int> heard;
  const auto defer = [&] {
    const bp_ticket ticket = adder.run();
    const bp_verdict_callback object = [](void* user, int has_run, bp_error* error) -> bp_status {
      static_cast<std::vector<int>*>(user)->push_back(has_run);
      copy_text("a bad index", error->text, sizeof *error);
      return BP_INVALID_ARGUMENT;
    };
    check(bp_queue_defer_verdict(adder.queue.handle(), ticket, object, &heard));
    return ticket;
  };
  const bp_ticket first = defer();
  defer();
  defer();
  adder.queue.wait(first - 1);
  EXPECT_EQ(status_of([&] { adder.queue.wait(first); }), BP_INVALID_ARGUMENT);
  EXPECT_STREQ(bp_last_error(), "a bad index");
  EXPECT_THAT(heard, ElementsAre(1));
  EXPECT_EQ(status_of([&] { adder.gives_the_sum(); }), BP_INVALID_ARGUMENT);
  EXPECT_TRUE(adder.gives_the_sum());

  vendor().fail_next_run = BP_FAILED;
  defer();
  EXPECT_EQ(status_of([&] { adder.queue.wait(); }), BP_FAILED);
  defer();
  runtime.shutdown();
  EXPECT_THAT(heard, ElementsAre(1, 1, 1, 0, 0));
}

}  // namespace
}  // namespace backplane::testing
