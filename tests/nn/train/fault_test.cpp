// A step that meets NaN, infinity or an index out of range fails, and changes nothing.
#include "fixture.hpp"
#include "nn/devices.hpp"
#include "nn/rig.hpp"

namespace backplane::testing {
namespace {

using namespace layers;

/// picky_remote is no CPU to the trainer, and so takes the GPU's path where there is none.
class FaultyStep : public TrainingTest, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    const Runtime all({.plugin_paths = {build_path("lib/backplane"), build_path("tests/picky")},
                       .threads = 2,
                       .skip_trials = GetParam() != "cuda",
                       .load_in_place = true});
    if (all.devices(GetParam()).empty()) {
      GTEST_SKIP() << (GetParam() == "cuda" ? "needs a GPU" : "needs another CPU");
    }
    device = all.open(GetParam());
  }

  /// The weights, statistics, optimizer's state and counters.
  std::string state_of(const Trainer& trainer) const {
    trainer.save(directory / "state");
    return read_file(directory / "state");
  }

  /// The bad batch fails in each of the three ways to take a step, each time between two good ones.
  void expect_no_trace(const std::function<Trainer()>& make, Arguments sound, Arguments bad,
                       const std::string& message) const {
    const Trainer trainer = make();
    trainer.step(sound);
    const std::string before = state_of(trainer);
    EXPECT_THAT([&] { trainer.step(bad); }, FailsWith(message));
    EXPECT_THAT([&] { trainer.backward(bad); }, FailsWith(message));
    EXPECT_THAT([&] { trainer.update(); }, FailsWith("no gradients"));
    EXPECT_EQ(state_of(trainer), before);
    trainer.enqueue_step(bad);
    EXPECT_THAT([&] { trainer.wait(); }, FailsWith(message));
    EXPECT_EQ(state_of(trainer), before);

    const Trainer unspoilt = make();
    unspoilt.step(sound);
    for (const Arguments batch : {sound, bad, bad, sound}) trainer.enqueue_step(batch);
    for (const Arguments batch : {sound, sound}) unspoilt.enqueue_step(batch);
    EXPECT_THAT([&] { trainer.evaluate(sound); }, FailsWith("2 of the enqueued steps"));
    EXPECT_EQ(trainer.steps(), 3U);
    EXPECT_THAT(trainer.flat_weights(), AllNear(unspoilt.flat_weights(), 1e-6F));
    EXPECT_NEAR(trainer.step(sound), unspoilt.step(sound), 1e-5);
  }

  Trainer make_classifier(const Optimizer& optimizer) const {
    return {device,
            sequential({linear(8, false), batch_norm(), relu, dropout(0.25), linear(3)}),
            {BP_F32, {4, 5}},
            {optimizer}};
  }

  /// Its loss is the mean of function(x * w).
  Trainer make_elementwise(const Layer& function, std::int64_t count,
                           const Optimizer& optimizer) const {
    const auto network = [=](const Scope& at, Value x) {
      return function(at, x * at.weight("w", {count}, BP_INIT_CONSTANT, 1));
    };
    return {device, Layer(network), {BP_F32, {count}}, {optimizer, BP_LOSS_OUTPUT}};
  }

  std::vector<float> features = noise(20);
  std::vector<std::int64_t> labels{0, 1, 2, 1};
  std::vector<Argument> good{{{4, 5}, features}, {{4}, labels}};
};

TEST_P(FaultyStep, WithNaNOrInfinityInTheBatchChangesNothing) {
  std::vector<float> spoilt = features;
  for (const Optimizer& optimizer : {sgd(0.1, 0.9, 0.01), adamw(0.01), adadelta()}) {
    spoilt[7] = optimizer.kind == BP_OPTIMIZER_ADAMW ? INFINITY : NAN;
    expect_no_trace([&] { return make_classifier(optimizer); }, good, {{{4, 5}, spoilt}, good[1]},
                    "the loss is NaN");
  }
}

TEST_P(FaultyStep, WithAFiniteLossAndAnOverflowingStatisticChangesNothing) {
  std::vector<float> spoilt = features;
  spoilt[7] = 1e25F;
  expect_no_trace([&] { return make_classifier(sgd()); }, good, {{{4, 5}, spoilt}, good[1]},
                  "variance is NaN or infinite");
}

TEST_P(FaultyStep, WithAFiniteLossAndANaNGradientChangesNothing) {
  for (const std::int64_t count : {3, 5000}) {
    const std::vector<float> ones(count, 1);
    std::vector<float> spoilt = ones;
    spoilt.back() = 0;
    for (const Optimizer& optimizer : {sgd(0.1, 0.9), adamw()}) {
      expect_no_trace(
          [&] { return make_elementwise([](Value x) { return sqrt(x); }, count, optimizer); },
          {{{count}, ones}}, {{{count}, spoilt}}, "a gradient is NaN");
    }
  }
}

TEST_P(FaultyStep, WithAGradientWhoseSquareOverflowsChangesNothing) {
  const std::vector<float> ones(5000, 1);
  std::vector<float> spoilt = ones;
  for (const float huge : {1e30F, -1e30F}) {
    spoilt[4000] = huge;
    expect_no_trace([&] { return make_elementwise([](Value x) { return x; }, 5000, adadelta()); },
                    {{{5000}, ones}}, {{{5000}, spoilt}}, "too large for the optimizer");
  }
}

TEST_P(FaultyStep, WithALabelPastTheClassesOnTheDeviceChangesNothing) {
  const Buffer buffer = device.allocate(4 * sizeof(std::int64_t));
  const Queue queue = device.create_queue();
  queue.wait(queue.write(buffer, std::vector<std::int64_t>{0, -100, 3, 1}));
  const std::vector<Argument> bad{good[0], Argument(TensorType{BP_I64, {4}}, buffer)};
  const std::string message = "the label 3 is outside the range from 0 to 2";
  expect_no_trace([&] { return make_classifier(adamw()); }, good, bad, message);
  EXPECT_THAT([&] { make_classifier(sgd()).evaluate(bad); }, FailsWith(message));
}

TEST_P(FaultyStep, WithATokenPastTheVocabularyChangesNothing) {
  const Layer network = sequential({embedding(100, 4), flatten, linear(3)});
  // The longer batch is reduced on the device, and the shorter one is read whole.
  for (const std::int64_t length : {2, 1100}) {
    const TensorType type{BP_I32, {4, length}};
    const auto make = [&] { return Trainer(device, network, type, {adamw()}); };
    const std::vector<std::int32_t> tokens(type.count(), 99);
    for (const std::int32_t token : {100, 5000, -101}) {
      std::vector<std::int32_t> spoilt = tokens;
      spoilt.back() = token;
      const std::vector<Argument> bad{{type.shape, spoilt}, good[1]};
      const std::string message =
          concat("'0.weight': the index ", token, " is outside the range from -100 to 99");
      expect_no_trace(make, {{type.shape, tokens}, good[1]}, bad, message);
      EXPECT_THAT([&] { make().evaluate(bad); }, FailsWith(message));
    }
  }
}

TEST_P(FaultyStep, OfAModelWithABadIndexDivisorOrLabelChangesNothing) {
  using namespace onnx;
  const Model file = parse(model(
      input("tokens", {2}, i64) + input("divisors", {2}, i64) + input("labels", {2}, i64) +
      weight(floats("table", {5, 4}, features)) + step("Div", {"tokens", "divisors"}, {"rows"}) +
      step("Gather", {"table", "rows"}, {"scores"}) +
      step("SoftmaxCrossEntropyLoss", {"scores", "labels"}, {"loss"}) + output("loss")));
  const auto make = [&] { return Trainer(device, file, {adamw(), BP_LOSS_OUTPUT}); };
  const Extents small{1, 3}, large{1, 15}, zero{0, 1}, past{4, 0};
  const Argument sound({2}, small);
  const auto expect = [&](Arguments bad, const std::string& message) {
    expect_no_trace(make, {sound, sound, sound}, bad, message);
  };
  expect({{{2}, large}, sound, sound}, "Gather node 'scores': the index 5 is outside");
  expect({sound, {{2}, zero}, sound}, "Div node 'rows': the integer divisor is 0");
  expect({sound, sound, {{2}, past}}, "the label 4 is outside the range from 0 to 3");
}

TEST_P(FaultyStep, WithOneValueForEachChannelOfABatchNormChangesNothing) {
  const Trainer trainer = make_classifier(sgd());
  const std::vector<Argument> one{{{1, 5}, Span<float>(features).first(5)},
                                  {{1}, Span<std::int64_t>(labels).first(1)}};
  const std::string before = state_of(trainer);
  EXPECT_THAT([&] { trainer.step(one); }, FailsWith("more than one value for each channel"));
  EXPECT_THAT([&] { trainer.enqueue_step(one); }, FailsWith("more than one value"));
  EXPECT_GT(trainer.evaluate(one).loss, 0);
  EXPECT_EQ(state_of(trainer), before);
}

TEST_P(FaultyStep, WithANaNGradientFromTheHostChangesNothing) {
  const Trainer trainer = make_classifier(adamw());
  trainer.backward(good);
  const std::string before = state_of(trainer);
  trainer.set_gradient("4.bias", {0, NAN, 0});
  EXPECT_THAT([&] { trainer.update(); }, FailsWith("'4.bias' is NaN"));
  EXPECT_EQ(state_of(trainer), before);
  trainer.set_gradient("4.bias", {0, 1, 0});
  trainer.update();
  EXPECT_EQ(trainer.steps(), 1U);
}

TEST_P(FaultyStep, AsideSmallGradientsSurviveWhereFloat16IsPermitted) {
  const std::vector<float> x = noise(64 * 64);
  const auto gradients_in = [&](bp_precision precision) {
    const Layer faint = [](const Scope& at, Value input) {
      return sequential({linear(64), linear(64)})(at, input) * 1e-6;
    };
    const Trainer trainer(device, faint, {BP_F32, {64, 64}}, {sgd(), BP_LOSS_OUTPUT, precision});
    trainer.backward({{{64, 64}, x}});
    return trainer.gradient("1.weight");
  };
  EXPECT_THAT(gradients_in(BP_PRECISION_F16), AllNear(gradients_in(BP_PRECISION_F32), 1e-11F));
}

TEST_P(FaultyStep, AsideEnqueuedStepsEqualWaitingOnes) {
  const Trainer waiting = make_classifier(adamw(0.01));
  const Trainer enqueuing = make_classifier(adamw(0.01));
  const std::vector<Argument> shorter{{{3, 5}, Span<float>(features).first(15)},
                                      {{3}, Span<std::int64_t>(labels).first(3)}};
  for (int step = 0; step < 6; ++step) {
    for (const Trainer* trainer : {&waiting, &enqueuing}) trainer->set_rate(0.01 / (step + 1));
    waiting.step(step % 3 == 2 ? shorter : good);
    enqueuing.enqueue_step(step % 3 == 2 ? shorter : good);
  }
  EXPECT_THAT(enqueuing.flat_weights(), AllNear(waiting.flat_weights()));
  EXPECT_THAT(enqueuing.weight("1.running_var"), AllNear(waiting.weight("1.running_var")));
  EXPECT_NEAR(enqueuing.step(good), waiting.step(good), 1e-5);
}

TEST_P(FaultyStep, AsideClippingAndWeightedSoftLabelsAreTheSameWhenEnqueued) {
  const TrainerOptions options{
      .optimizer = sgd(1), .class_weights = {1, 2, 3}, .max_gradient_norm = 0.01};
  const std::vector<float> shares(12, 1.0F / 3);
  const std::vector<Argument> soft{good[0], {{4, 3}, shares}};
  const Trainer waiting(device, linear(3), {BP_F32, {4, 5}}, options);
  const Trainer enqueuing(device, linear(3), {BP_F32, {4, 5}}, options);
  const std::vector<float> before = waiting.flat_weights();
  waiting.step(soft);
  enqueuing.enqueue_step(soft);
  const std::vector<float> after = enqueuing.flat_weights();
  EXPECT_THAT(after, AllNear(waiting.flat_weights(), 1e-6F));
  double squares = 0;
  for (std::size_t i = 0; i < after.size(); ++i) squares += std::pow(after[i] - before[i], 2);
  EXPECT_NEAR(std::sqrt(squares), 0.01, 1e-5);
}

TEST_P(FaultyStep, WithANaNGradientLeavesTheLossScaleAsItWas) {
  const Layer root = [](const Scope& at, Value x) {
    return sqrt(x * at.weight("w", {2}, BP_INIT_CONSTANT, 1));
  };
  const auto make = [&] {
    return Trainer(device, root, {BP_F32, {2}}, {sgd(), BP_LOSS_OUTPUT, BP_PRECISION_F16});
  };
  const std::vector<float> ones{1, 1}, spoilt{1, 0};
  expect_no_trace(make, {{{2}, ones}}, {{{2}, spoilt}}, "a gradient is NaN");
}

TEST_P(FaultyStep, WithANaNInTheSharedBufferChangesNothing) {
  const Trainer trainer = make_classifier(adamw());
  trainer.backward(good);
  const std::vector<float> gradient = trainer.gradient("0.weight");
  trainer.scale_gradients(-2);
  const Buffer buffer = trainer.gradient_buffer();
  const Queue queue = device.create_queue();
  EXPECT_EQ(queue.read<float>(buffer)[7], -2 * gradient[7]);

  const std::string before = state_of(trainer);
  queue.wait(queue.write(buffer.at(8), std::vector<float>{NAN}));
  EXPECT_THAT([&] { trainer.update(); }, FailsWith("in the buffer is NaN"));
  EXPECT_EQ(state_of(trainer), before);
  queue.wait(queue.write(buffer.at(8), std::vector<float>{1}));
  trainer.update();
  EXPECT_EQ(trainer.steps(), 1U);
}

INSTANTIATE_TEST_SUITE_P(, FaultyStep,
                         ::testing::Values("cpu_generic", "cpu_avx2", "cpu_avx512", "picky_remote",
                                           "cuda"),
                         plugin_name);

}  // namespace
}  // namespace backplane::testing
