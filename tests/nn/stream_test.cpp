#include "core/runtime/host_stream.hpp"
#include "nn/rig.hpp"

namespace backplane::testing {
namespace {

using namespace onnx;

/// y = 4x + w, where w is all ones.
Model sums() {
  return parse(model(input("x", {4}) + weight(floats("w", {4}, Floats(4, 1))) +
                     step("Add", {"x", "x"}, {"twice"}) + step("Add", {"twice", "twice"}, {"z"}) +
                     step("Add", {"z", "w"}, {"y"}) + output("y")));
}

class SessionStreams : public ::testing::Test {
 protected:
  Result run_on(HostStream& stream, bool results_on_device) const {
    return session.run({Argument({BP_F32, {4}}, x)},
                       {.results_on_device = results_on_device, .stream = stream.native()})[0];
  }

  Runtime runtime{{.plugin_paths = {build_path("tests/slow")}, .skip_trials = true}};
  Device device = runtime.open();
  Session session{device, sums()};
  Buffer x = device.allocate(4 * sizeof(float));
};

TEST_F(SessionStreams, ARunWithResultsOnTheDeviceTakesItsTurnWithoutWaiting) {
  for (const float value : {2.0F, 5.0F}) {
    HostStream stream;
    stream.fill(x, value);
    stream.read(Buffer(run_on(stream, true).detach()));
    EXPECT_EQ(stream.finish(), Floats(4, 4 * value + 1));
  }
}

TEST_F(SessionStreams, ARunWithResultsOnTheHostWaitsForTheStream) {
  HostStream stream;
  stream.fill(x, 3);
  const std::jthread finisher([&] { stream.finish(); });
  EXPECT_EQ(values_of(run_on(stream, false)), Floats(4, 13));
}

TEST_F(SessionStreams, AreRefusedWhereThePluginHasNone) {
  const Session plain(make_runtime().open("cpu_generic"), sums());
  EXPECT_EQ(status_of([&] { plain.run({{{4}, Floats(4)}}, {.stream = nullptr}); }), BP_UNSUPPORTED);
  EXPECT_EQ(values_of(plain.run({{{4}, Floats(4)}})[0]), Floats(4, 1));
}

}  // namespace
}  // namespace backplane::testing
