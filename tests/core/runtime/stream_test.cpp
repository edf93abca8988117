#include "host_stream.hpp"
#include "rig.hpp"

namespace backplane::testing {
namespace {

using Streams = SlowDevice;

TEST_F(Streams, AQueueFollowsAndLeadsTheHostsStream) {
  vendor().delay_us = 2000;
  HostStream stream;
  stream.fill(adder.x, 7);
  adder.queue.follow_stream(stream.native());
  adder.run();
  adder.run();
  adder.queue.lead_stream(stream.native());
  stream.read(adder.y);
  EXPECT_EQ(stream.finish(), Floats(16, 8));
}

TEST_F(Streams, AQueueOnTheHostsStreamTakesItsTurn) {
  HostStream stream;
  const Queue queue = adder.device.create_queue_on_stream(stream.native());
  const Plan plan = queue.prepare(add_constant_graph(16), {adder.ones});
  stream.fill(adder.x, 7);
  plan.run({adder.x}, {adder.y});
  stream.read(adder.y);
  EXPECT_EQ(stream.finish(), Floats(16, 8));
}

TEST_F(Streams, AreRefusedWhereThePluginHasNone) {
  const Adder plain(Runtime(options_for("cpu_generic")).open());
  EXPECT_EQ(status_of([&] { plain.queue.follow_stream(nullptr); }), BP_UNSUPPORTED);
  EXPECT_EQ(status_of([&] { plain.queue.lead_stream(nullptr); }), BP_UNSUPPORTED);
  EXPECT_EQ(status_of([&] { plain.device.create_queue_on_stream(nullptr); }), BP_UNSUPPORTED);
  EXPECT_STREQ(bp_last_error(), "cpu_generic:0 cannot use the host's streams");
}

}  // namespace
}  // namespace backplane::testing
