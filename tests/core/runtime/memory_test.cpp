#include "rig.hpp"

namespace backplane::testing {
namespace {

using Memory = SlowDevice;
using MemoryOf = EachPlugin;
FOR_EACH_PLUGIN(MemoryOf);
using ScratchOf = EachPlugin;
FOR_PLUGINS(ScratchOf, "cpu_generic", "cuda");

TEST_F(Memory, BorrowedMemoryIsGivenBackOnlyWhenItsWorkIsOver) {
  auto owner = std::make_shared<Floats>(16, 7);
  const std::weak_ptr<Floats> watcher = owner;
  float* data = owner->data();
  Buffer borrowed = adder.device.borrow(data, 64, std::move(owner), BP_MEMORY_DEVICE);
  const Hold hold;
  adder.plan.run({borrowed}, {adder.y});
  borrowed.reset();
  EXPECT_FALSE(watcher.expired());
  Hold::end();
  EXPECT_EQ(adder.queue.read<float>(adder.y), Floats(16, 8));
  EXPECT_TRUE(watcher.expired());
}

TEST_F(Memory, AReleaseCallbackMayCallBackButNotShutDown) {
  struct Context {
    bp_runtime runtime;
    bp_buffer buffer;
    std::vector<bp_status> statuses;
  } context{runtime.handle(), adder.y.detach(), {}};
  const bp_release_callback callback = [](void* user) {
    auto& given = *static_cast<Context*>(user);
    given.statuses = {bp_release(given.buffer), bp_runtime_shutdown(given.runtime)};
  };
  float value = 0;
  bp_release(detail::get<bp_buffer>(bp_buffer_borrow, adder.device.handle(), BP_MEMORY_HOST, &value,
                                    4, callback, &context));
  EXPECT_THAT(context.statuses, ElementsAre(BP_OK, BP_IN_USE));
}

TEST_F(Memory, AFailedBorrowDoesNotCallBack) {
  bp_buffer buffer = 0;
  const bp_release_callback callback = [](void*) { ADD_FAILURE(); };
  EXPECT_EQ(bp_buffer_borrow(adder.device.handle(), BP_MEMORY_HOST, nullptr, 4, callback, nullptr,
                             &buffer),
            BP_INVALID_ARGUMENT);
  EXPECT_EQ(bp_buffer_borrow(adder.device.handle(), BP_MEMORY_HOST, &buffer, UINT64_MAX, callback,
                             nullptr, &buffer),
            BP_INVALID_ARGUMENT);
}

TEST_F(Memory, IsLentOnlyAsTheKindThatItIs) {
  EXPECT_EQ(status_of([&] { adder.x.lend(BP_MEMORY_HOST); }), BP_UNSUPPORTED);
  EXPECT_EQ(adder.x.lend(BP_MEMORY_DEVICE).data<float>()[15], 2);
}

Buffer slice_of(const Buffer& whole, std::uint64_t offset, std::uint64_t bytes) {
  return Buffer(detail::get<bp_buffer>(bp_buffer_slice, whole.handle(), offset, bytes));
}

TEST_P(MemoryOf, SlicesAreBuffersThatShareAndKeepTheWhole) {
  const Adder adder(make_runtime().open());
  const std::uint64_t before = adder.device.memory().buffers;
  Buffer whole = adder.device.allocate(256);
  adder.queue.write(whole, Floats(64, 5));
  Buffer first = slice_of(whole, 64, 64), second = slice_of(slice_of(whole, 64, 192), 64, 64);
  adder.plan.run({first}, {second});
  Floats expected(64, 5);
  std::fill_n(expected.begin() + 32, 16, 6.0F);
  EXPECT_EQ(adder.queue.read<float>(whole), expected);
  EXPECT_EQ(second.lend(BP_MEMORY_DEVICE).data<float>(),
            whole.lend(BP_MEMORY_DEVICE).data<float>() + 32);
  EXPECT_EQ(status_of([&] { adder.plan.run({whole.at(96)}, {second}); }), BP_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { adder.queue.write(first, Floats(17)); }), BP_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { slice_of(first, 4, 64); }), BP_INVALID_ARGUMENT);

  whole.reset();
  first.reset();
  EXPECT_EQ(adder.queue.read<float>(second), Floats(16, 6));
  EXPECT_GT(adder.device.memory().buffers, before);
  second.reset();
  EXPECT_EQ(adder.device.memory().buffers, before);
}

TEST_F(Memory, PlacesAreJoinedOnlyWithinOneBufferAndAtTheirPitch) {
  adder.queue.write(adder.y, Floats{0, 1, 2, 3, 4, 5, 6, 7});
  const Buffer first = slice_of(adder.y, 4, 8), second = slice_of(adder.y, 16, 8);
  const auto join = [](const std::vector<bp_binding>& places, std::uint64_t pitch) {
    return Buffer(
        detail::get<bp_buffer>(bp_buffer_join, places.data(), detail::count_of(places), 8U, pitch));
  };
  EXPECT_THAT(adder.queue.read<float>(join({first, second}, 12)), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_FALSE(join({first, second}, 8));
  EXPECT_FALSE(join({second, first}, 12));
  EXPECT_FALSE(join({first, adder.x.at(16)}, 12));
  EXPECT_EQ(status_of([&] { join({first, second.at(4)}, 16); }), BP_INVALID_ARGUMENT);
}

TEST_F(Memory, AQueueThatIsNeverIdleStillLetsBuffersGo) {
  vendor().delay_us = 100;
  bp_ticket earlier = adder.run();
  for (int i = 0; i < 100; ++i) {
    adder.plan.run({adder.x}, {adder.device.allocate(1024)});
    adder.queue.wait(std::exchange(earlier, adder.run()));
  }
  EXPECT_LT(adder.device.memory().peak, 8 * 1024U);
}

TEST_F(Memory, AnAllocationWaitsForReleasedMemoryRatherThanFail) {
  const Adder tight(runtime.open("slow", {.memory_limit = 4096}));
  vendor().delay_us = 2000;
  for (int i = 0; i < 5; ++i) tight.plan.run({tight.x}, {tight.device.allocate(3000)});
  EXPECT_TRUE(tight.gives_the_sum());
}

TEST_P(MemoryOf, ALimitRefusesALargeRequestAndASmallerOneWorks) {
  constexpr std::uint64_t limit = 64 << 20;
  const Adder adder(make_runtime().open("auto", {.memory_limit = limit}));
  EXPECT_EQ(status_of([&] { adder.device.allocate(limit); }), BP_OUT_OF_MEMORY);
  const Buffer half = adder.device.allocate(limit / 2);
  EXPECT_GE(adder.device.memory().buffers, limit / 2);
  EXPECT_EQ(adder.device.memory().limit, limit);
  EXPECT_TRUE(adder.gives_the_sum());
}

TEST_P(MemoryOf, ASizeThatOverflowsIsAnErrorAndTheDeviceStaysUsable) {
  const Adder adder(make_runtime().open());
  EXPECT_EQ(status_of([&] { adder.device.allocate(UINT64_MAX); }), BP_OUT_OF_MEMORY);
  EXPECT_NE(status_of([&] {
              adder.device.constant({BP_F32, {1LL << 32, 1LL << 32}}, "", 0);
            }),
            BP_OK);
  EXPECT_EQ(status_of([&] { adder.device.constant({2}, Floats(3)); }), BP_INVALID_ARGUMENT);
  EXPECT_TRUE(adder.gives_the_sum());
}

TEST_P(MemoryOf, ALoanOutlivesItsBufferAndTheShutdown) {
  const Runtime runtime = make_runtime();
  Loan loan = runtime.open().allocate(4096, BP_MEMORY_HOST).lend();
  runtime.shutdown();
  std::fill_n(loan.data<char>(), 4096, 'x');
  EXPECT_EQ(loan.data<char>()[4095], 'x');
  EXPECT_EQ(bp_release(loan.detach()), BP_OK);
}

/// Its middle tensor is n by n, and far larger than its edges.
Graph outer_product_graph(std::int64_t n) {
  Graph graph;
  const Value x = graph.input({BP_F32, {n, 1}});
  graph.output(matmul(softmax(matmul(x, x, false, true), 0), x));
  return graph;
}

TEST_P(ScratchOf, ThousandsOfShapesStayNearTheLargestAndTrimGivesItBack) {
  constexpr std::int64_t largest = 200;
  const Adder adder(make_runtime().open(), largest);
  const auto run = [&](std::int64_t n) {
    const Plan plan = adder.queue.prepare(outer_product_graph(n));
    plan.run({adder.x}, {adder.y});
    adder.queue.wait();
    return adder.device.memory().scratch;
  };
  const std::uint64_t needed = adder.queue.prepare(outer_product_graph(largest)).scratch_bytes();
  EXPECT_GE(needed, largest * largest * sizeof(float));
  const std::uint64_t for_the_largest = run(largest);
  EXPECT_GE(for_the_largest, needed);
  std::uint64_t most = 0;
  for (std::int64_t i = 0; i < 2000; ++i) most = std::max(most, run(1 + i * 7 % largest));
  EXPECT_LE(most, 2 * for_the_largest);
  adder.device.trim();
  EXPECT_EQ(adder.device.memory().scratch, 0U);
  EXPECT_TRUE(adder.gives_the_sum());
}

}  // namespace
}  // namespace backplane::testing
