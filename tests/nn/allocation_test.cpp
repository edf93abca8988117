#include "nn/rig.hpp"
#include "support/failing_new.hpp"

namespace backplane::testing {
namespace {

using namespace onnx;

constexpr std::int64_t width = 5000;

/// On a device of its own memory, with one node that falls back.
class SessionAllocations : public ::testing::Test {
 protected:
  const ScopedVariable declined{"PICKY_DECLINES", concat(',', int{BP_OP_RELU}, ',')};
  const Device device = make_runtime().open("picky_remote");
  const Bytes bytes =
      model(input("x", {-1}) + weight(floats("w", {width}, Floats(width, 1))) +
            step("Relu", {"x"}, {"r"}) + step("Add", {"r", "w"}, {"y"}) + output("y"));
  const Floats x = Floats(width, 2);
};

TEST_F(SessionAllocations, FailingTheNthForEveryNGivesAnErrorNoLeakAndARetryThatWorks) {
  const auto last_value = [&](const Session& session) {
    const std::vector<Result> results = session.run({{{width}, x}});
    return results[0].values<float>().back();
  };
  // While this session lives, the plugin that it falls back to is not loaded anew.
  const Session first(device, parse(bytes));
  last_value(first);
  long left = 0;
  for (long n = 1; left <= 0; ++n) {
    const long before = live;
    {
      Session session;
      until_failure = n;
      const bp_status status = capture_status(
          [&] {
            session = Session(device, parse(bytes));
            last_value(session);
          },
          [](const char*) {});
      left = std::exchange(until_failure, 0);
      ASSERT_TRUE(status == BP_OK || status == BP_OUT_OF_MEMORY || status == BP_NO_DEVICE)
          << n << ": " << bp_last_error();
      ASSERT_TRUE(!session || last_value(session) == 3) << n;
    }
    ASSERT_LE(live, before) << n;
  }
}

TEST_F(SessionAllocations, ARepeatedCallMakesNoneEvenWithFallback) {
  const Buffer in = device.allocate(4 * width), out = device.allocate(4 * width);
  const Queue queue = device.create_queue();
  const Call call = Session(device, parse(bytes)).prepare(queue, {{{width}, x}});
  queue.write(in, x);
  call.run({in}, {out});
  const long before = allocations;
  call.run({in}, {out});
  EXPECT_EQ(allocations, before);
}

}  // namespace
}  // namespace backplane::testing
