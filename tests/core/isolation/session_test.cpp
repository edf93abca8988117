#include <backplane/nn.hpp>

#include "workers.hpp"

namespace backplane::testing {
namespace {

/// An ONNX model of one Relu.
Model relu_model() {
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const std::string type = field(2, field(1, "\x08\x01" + field(2, field(1, "\x08\x03"))));
  const std::string graph = field(1, field(1, "x") + field(2, "y") + field(4, "Relu")) +
                            field(11, field(1, "x") + type) + field(12, field(1, "y") + type);
  const std::string model = "\x08\x08" + field(7, graph) + field(8, "\x10\x11");
  return Model::parse(model.data(), model.size());
}

Floats run(const Session& session, const Floats& x) {
  const std::vector<Result> results = session.run({Argument({3}, x)});
  const Span<float> y = results[0].values<float>();
  return {y.begin(), y.end()};
}

TEST(IsolatedSession, ReportsTheFailedCallAndServesTheNextIfAskedToRecover) {
  const Runtime runtime(fragile_runtime());
  const Session session(runtime.open("fragile:0", isolated()), relu_model(), {.recover = true});
  for (const Fault fault : {Fault::segfault, Fault::sticky_error, Fault::exit}) {
    EXPECT_THAT(failure_of([&] { run(session, {trigger(fault), 0, 0}); }), lost_because("worker"));
    EXPECT_EQ(run(session, {-1, 2, 3}), (Floats{0, 2, 3}));
  }
}

TEST(IsolatedSession, StaysLostUnlessAskedToRecover) {
  const Session session(Runtime(fragile_runtime()).open("fragile:0", isolated()), relu_model());
  for (const float x : {trigger(Fault::segfault), 1.0F}) {
    EXPECT_THAT(failure_of([&] { run(session, {x, 0, 0}); }), lost_because(segfault_words));
  }
}

}  // namespace
}  // namespace backplane::testing
