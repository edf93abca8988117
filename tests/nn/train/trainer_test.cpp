#include <filesystem>

#include "fixture.hpp"

namespace backplane::testing {
namespace {

using namespace layers;
using ::testing::Each;
using ::testing::ElementsAre;

class Training : public TrainingTest {
 protected:
  Trainer make(const TrainerOptions& options = {adamw(0.02)}) const {
    return make_on(device, options);
  }
  Trainer make_on(const Device& on, const TrainerOptions& options = {adamw(0.02)}) const {
    return {on, network, {BP_F32, shape}, options};
  }
  /// One weight, "w", which multiplies the input.
  Trainer make_scaling(const Shape& of, const TrainerOptions& options, double dropped = 0) const {
    const auto scale = [=](const Scope& at, Value x) {
      return at.dropout(x * at.weight("w", of, BP_INIT_CONSTANT, 1), dropped);
    };
    return {device, Layer(scale), {BP_F32, of}, options};
  }

  Layer network =
      sequential({convolution(4, 3), batch_norm(), relu, dropout(0.25), flatten, linear(3)});
  Shape shape{6, 1, 5, 5};
  std::vector<float> pixels = noise(product(shape));
  std::vector<std::int64_t> labels{0, 1, 2, 2, 1, 0};
  std::vector<Argument> batch{{shape, pixels}, {{6}, labels}};
  std::string path = directory / "run.safetensors";
};

TEST_F(Training, EachOptimizerLearnsABatch) {
  for (const Optimizer& optimizer : {sgd(0.05, 0.9), adamw(0.02), adadelta()}) {
    const Trainer trainer = make({optimizer});
    for (int step = 0; step < 120; ++step) trainer.step(batch);
    EXPECT_LT(trainer.evaluate(batch).loss, 0.1) << optimizer.kind;
    EXPECT_EQ(trainer.evaluate(batch).accuracy, 1) << optimizer.kind;
  }
}

TEST_F(Training, ARateOfZeroIsZero) {
  for (const Optimizer& optimizer : {sgd(0), adamw(0), adadelta(0)}) {
    const Trainer trainer = make({optimizer});
    const std::vector<float> before = trainer.flat_weights();
    trainer.step(batch);
    EXPECT_EQ(trainer.flat_weights(), before) << optimizer.kind;
  }
}

TEST_F(Training, ASplitOrProfiledStepEqualsAWholeOne) {
  const Trainer whole = make({sgd(0.1, 0.9)});
  const Trainer split = make({sgd(0.1, 0.9)});
  const Trainer profiled = make({sgd(0.1, 0.9)});
  for (int step = 0; step < 3; ++step) {
    EXPECT_NEAR(whole.step(batch), split.backward(batch), 1e-5);
    split.update();
    EXPECT_FALSE(profiled.profile(batch).empty());
  }
  EXPECT_THAT(split.flat_weights(), AllNear(whole.flat_weights()));
  EXPECT_THAT(profiled.flat_weights(), AllNear(whole.flat_weights()));
}

TEST_F(Training, TheUpdateUsesTheHostsGradientsAndTheLatestRate) {
  const Trainer trainer = make_scaling({2}, {sgd(1), BP_LOSS_MEAN_SQUARED_ERROR});
  const std::vector<float> x{1, 2};
  const std::vector<float> target{0, 5};
  EXPECT_THAT([&] { trainer.update(); }, FailsWith("call backward first"));
  EXPECT_EQ(trainer.backward({{{2}, x}, {{2}, target}}), 5);
  EXPECT_THAT(trainer.gradient("w"), ElementsAre(1, -6));
  trainer.set_gradient("w", {4, 8});
  trainer.set_rate(0.25);
  trainer.update();
  EXPECT_THAT(trainer.weight("w"), ElementsAre(0, -1));
}

TEST_F(Training, DropoutKeepsItsShareAndChangesWithEachPassAndSeed) {
  const std::vector<float> x(4096, 4096 * 0.75F);
  const auto mask = [&](const Trainer& trainer) {
    trainer.backward({{{4096}, x}});
    std::vector<float> kept = trainer.gradient("w");
    for (float& value : kept) value = std::round(value * 100) / 100;
    return kept;
  };
  const Trainer trainer = make_scaling({4096}, {.loss = BP_LOSS_OUTPUT}, 0.25);
  const std::vector<float> first = mask(trainer);
  EXPECT_THAT(first, Each(::testing::AnyOf(0, 1)));
  EXPECT_NEAR(std::ranges::count(first, 0), 1024, 100);
  EXPECT_NE(mask(trainer), first);
  EXPECT_NE(mask(make_scaling({4096}, {.loss = BP_LOSS_OUTPUT, .seed = 1}, 0.25)), first);
  for (const bp_device_info& other : runtime.devices()) {
    device = runtime.open(other.id);
    EXPECT_EQ(mask(make_scaling({4096}, {.loss = BP_LOSS_OUTPUT}, 0.25)), first) << other.id;
  }
}

TEST_F(Training, FrozenWeightsAndStatisticsStayAsTheyAre) {
  const Trainer trainer = make({.optimizer = adamw(0.1), .frozen = {"0.w*", "1.*"}});
  const std::vector<float> frozen = trainer.weight("0.weight");
  const std::vector<float> free = trainer.weight("0.bias");
  trainer.step(batch);
  EXPECT_EQ(trainer.weight("0.weight"), frozen);
  EXPECT_THAT(trainer.weight("1.running_mean"), Each(0));
  EXPECT_NE(trainer.weight("0.bias"), free);
  EXPECT_THAT([&] { make({.frozen = {"head.*"}}); }, FailsWith("no weight is named 'head.*'"));
  EXPECT_THAT([&] { make({.frozen = {"*"}}); }, FailsWith("nothing to train"));
}

TEST_F(Training, NegativeLabelsAreLeftOutAndAShortBatchWorks) {
  const Trainer trainer = make();
  const std::vector<float> two(pixels.begin(), pixels.begin() + 50);
  const std::vector<Argument> short_batch{{{2, 1, 5, 5}, two},
                                          {{2}, Span<std::int64_t>(labels).first(2)}};
  std::fill(labels.begin() + 2, labels.end(), -100);
  EXPECT_NEAR(trainer.evaluate(batch).loss, trainer.evaluate(short_batch).loss, 1e-6);
  EXPECT_GT(trainer.step(short_batch), 0);
}

TEST_F(Training, ASoftmaxAtTheEndGivesTheSameLossAsItsLogits) {
  const Layer logits = network;
  const double expected = make().step(batch);
  network = [=](const Scope& at, Value x) { return softmax(logits(at, x)); };
  EXPECT_NEAR(make().step(batch), expected, 1e-6);
}

TEST_F(Training, TheClassAxisIsNeverGuessed) {
  const Shape square{2, 3, 3};
  const std::vector<float> scores = noise(product(square));
  const auto loss = [&](const Shape& of_labels, std::int64_t softmax_axis = 0) {
    const Layer scale = [=](const Scope& at, Value x) {
      x = x * at.weight("w", {1}, BP_INIT_CONSTANT, 1);
      return softmax_axis == 0 ? x : log_softmax(x, softmax_axis);
    };
    return Trainer(device, scale, {BP_F32, square}).step({{square, scores}, {of_labels, labels}});
  };
  EXPECT_THAT([&] { loss({2, 3}); }, FailsWith("[2, 1, 3] or [2, 3, 1]"));
  double along_1 = 0;
  for (int position = 0; position < 6; ++position) {
    const float* first = &scores[position / 3 * 9 + position % 3];
    const double total = std::exp(first[0]) + std::exp(first[3]) + std::exp(first[6]);
    along_1 += (std::log(total) - first[3 * labels[position]]) / 6;
  }
  EXPECT_NEAR(loss({2, 1, 3}), along_1, 1e-5);
  EXPECT_NEAR(loss({2, 3}, 1), along_1, 1e-5);
  EXPECT_NEAR(loss({2, 3}, 2), loss({2, 3, 1}), 1e-5);
  EXPECT_GT(std::abs(loss({2, 3, 1}) - along_1), 1e-3);
}

TEST_F(Training, ABatchNormRefusesOneValueForEachChannel) {
  network = sequential({flatten, linear(4), batch_norm(), linear(3)});
  const std::vector<Argument> one{{{1, 1, 5, 5}, Span<float>(pixels).first(25)},
                                  {{1}, Span<std::int64_t>(labels).first(1)}};
  EXPECT_THAT([&] { make().step(one); }, FailsWith("more than one value for each channel"));
  EXPECT_GT(make().evaluate(one).loss, 0);
  EXPECT_GT(make({.frozen = {"2.running_mean"}}).step(one), 0);
}

TEST_F(Training, AnEpsilonOfZeroIsRefused) {
  EXPECT_THAT([&] { make({{BP_OPTIMIZER_ADAMW}}); }, FailsWith("epsilon of adamw"));
  EXPECT_THAT([&] { make({{BP_OPTIMIZER_ADADELTA}}); }, FailsWith("epsilon of adadelta"));
}

TEST_F(Training, SuccessKeepsTheLastError) {
  bp_set_last_error("earlier");
  make().step(batch);
  EXPECT_STREQ(bp_last_error(), "earlier");
}

TEST_F(Training, ABadBatchIsNamedAndChangesNothing) {
  const Trainer trainer = make();
  const std::vector<float> before = trainer.flat_weights();
  EXPECT_THAT([&] { trainer.step({batch[0]}); }, FailsWith("and then the target"));
  EXPECT_THAT([&] { trainer.step({{{7, 1, 5, 5}, pixels}, batch[1]}); }, FailsWith("700 bytes"));
  EXPECT_THAT([&] { trainer.step({{{3, 2, 5, 5}, pixels}, batch[1]}); }, FailsWith("'0.weight'"));
  EXPECT_THAT([&] { trainer.step({batch[0], {{2, 3}, labels}}); }, FailsWith("do not fit scores"));
  labels[4] = 3;
  EXPECT_THAT([&] { trainer.step(batch); }, FailsWith("a label is 3"));
  EXPECT_EQ(trainer.flat_weights(), before);
  EXPECT_EQ(trainer.steps(), 0U);
}

TEST_F(Training, ANetworksFailureReachesTheCaller) {
  Trainer trainer;
  const Layer inner = network;
  network = [&](const Scope& at, Value x) {
    if (trainer) trainer.wait();
    return inner(at, x);
  };
  trainer = make();
  EXPECT_THAT([&] { trainer.step(batch); }, FailsWith("cannot call the trainer"));
}

TEST_F(Training, AfterAShutdownCallsFailAndTheNetworkIsReleased) {
  auto token = std::make_shared<int>();
  const Trainer trainer(device,
                        Layer([&, token](const Scope& at, Value x) { return network(at, x); }),
                        {BP_F32, shape});
  trainer.step(batch);
  runtime.shutdown();
  EXPECT_THROW(trainer.step(batch), Error);
  EXPECT_EQ(token.use_count(), 1);
}

using Checkpoint = Training;

TEST_F(Checkpoint, GoesOnExactlyOnTheSameDeviceAndCloselyOnOthers) {
  const Trainer unbroken = make({.optimizer = adamw(0.02), .seed = 7});
  for (int step = 0; step < 3; ++step) unbroken.step(batch);
  unbroken.set_rate(0.003);
  unbroken.save(path, "page \"3\" \u00e9");
  unbroken.step(batch);
  const double loss = unbroken.step(batch);
  EXPECT_EQ(checkpoint_note(path), "page \"3\" \u00e9");

  for (const bp_device_info& other : runtime.devices()) {
    const Trainer resumed = make_on(runtime.open(other.id));
    resumed.load(path);
    resumed.step(batch);
    EXPECT_NEAR(resumed.step(batch), loss, 1e-4) << other.id;
    if (other.id != device.id()) continue;
    EXPECT_EQ(resumed.flat_weights(), unbroken.flat_weights());
    EXPECT_EQ(resumed.weight("1.running_var"), unbroken.weight("1.running_var"));
  }
}

TEST_F(Checkpoint, ThatIsDamagedIsRefusedAndChangesNothing) {
  const Trainer trainer = make();
  trainer.step(batch);
  trainer.save(path);
  const std::string whole = read_file(path);
  const std::vector<float> saved = trainer.flat_weights();
  std::mt19937 random(1);
  for (int attempt = 0; attempt < 300; ++attempt) {
    std::string bytes = whole;
    const std::size_t at = random() % bytes.size();
    // Without that key, the file is a whole one whose optional checksum was left out.
    if (at - whole.find("crc32") < 5) continue;
    if (attempt % 4 == 0) {
      bytes.resize(at);
    } else {
      bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8));
    }
    write_file(path, bytes);
    EXPECT_EQ(bp_trainer_load(trainer.handle(), path.c_str()), BP_BAD_FILE) << "byte " << at;
  }
  EXPECT_EQ(trainer.flat_weights(), saved);
}

TEST_F(Checkpoint, ThatDoesNotFitSaysWhy) {
  make().save(path);
  EXPECT_THAT([&] { make({sgd()}).load(path); }, FailsWith("its optimizer is adamw, not sgd"));
  network = sequential({convolution(5, 3), flatten, linear(3)});
  EXPECT_THAT([&] { make().load(path); }, FailsWith("'0.weight' is float32[4, 1, 3, 3]"));
  std::string bytes = read_file(path);
  bytes.replace(bytes.find("version\":\"1"), 11, "version\":\"2");
  write_file(path, bytes);
  EXPECT_THAT([&] { make().load(path); }, FailsWith("format version 2"));
}

#if !defined(_WIN32)
TEST_F(Checkpoint, SurvivesAFailedWrite) {
  const Trainer trainer = make();
  trainer.save(path);
  const std::string before = read_file(path);
  trainer.step(batch);

  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{before.size() / 2, limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const bp_status status = bp_trainer_save(trainer.handle(), path.c_str(), nullptr);
  setrlimit(RLIMIT_FSIZE, &limit);

  EXPECT_EQ(status, BP_BAD_FILE);
  EXPECT_EQ(read_file(path), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory.path()), {}), 1);
}
#endif

TEST_F(Checkpoint, NeverReplacesAnotherProgramsWeights) {
  const std::string foreign("\2\0\0\0\0\0\0\0{}", 10);
  write_file(path, foreign);
  EXPECT_THAT([&] { make().save(path); }, FailsWith("not a Backplane checkpoint"));
  EXPECT_EQ(read_file(path), foreign);
}

TEST_F(Checkpoint, IsNeverReplacedByADivergedState) {
  const Trainer trainer = make();
  trainer.save(path);
  const std::string before = read_file(path);
  trainer.set_weight("5.bias", {0, NAN, 0});
  EXPECT_THAT([&] { trainer.save(path); }, FailsWith("nothing was written"));
  EXPECT_EQ(read_file(path), before);
}

}  // namespace
}  // namespace backplane::testing
