#include <thread>

#include "nn/tiny_decoder.hpp"

namespace backplane::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;
using Tiny = TinyDecoder;

auto fails_with(bp_status status, const char* text) {
  return AllOf(::testing::StartsWith(bp_status_name(status)), HasSubstr(text));
}

/// A parameter is a plugin, perhaps with how it is used.
class Decoding : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string& name = GetParam();
    if (name == "falling_back")
      declined_.emplace("PICKY_DECLINES", concat(',', +BP_OP_MATMUL, ','));
    if (name == "expanding") {
      declined_.emplace("PICKY_DECLINES",
                        concat(',', +BP_OP_CACHED_ATTENTION, ',', +BP_OP_CACHE_UPDATE, ','));
    }
    if (name == "cpu" || name == "isolated" || name == "cuda")
      runtime_ = Runtime({.skip_trials = true});
    if (name == "cuda" && runtime_.devices("cuda").empty()) GTEST_SKIP() << "needs a GPU";
    device = open();
  }
  Device open(std::uint64_t memory_limit = 0) const {
    const std::string& name = GetParam();
    DeviceOptions options;
    options.isolated = name == "isolated";
    options.memory_limit = memory_limit;
    return runtime_.open(options.isolated ? "cpu" : declined_ ? "picky_remote" : name, options);
  }

  Device device;

 private:
  std::optional<ScopedVariable> declined_;
  Runtime runtime_ = make_runtime();
};

INSTANTIATE_TEST_SUITE_P(, Decoding,
                         ::testing::Values("cpu", "isolated", "picky_remote", "expanding",
                                           "falling_back", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(Decoding, GreedyTokensAreThoseOfTheWholeSequenceWhileTheCacheGrows) {
  const Generator generator(device, Tiny::model());
  for (const std::size_t length : {1, 3, 250}) {
    const Tokens prompt = Tiny::prompt(length, std::int64_t(length));
    EXPECT_TRUE(Tiny::is_greedy(prompt, generator.generate(prompt, {.max_new_tokens = 12})))
        << length;
  }
  EXPECT_EQ(generator.info().capacity, 512);
}

TEST_P(Decoding, AMaskThatIsMoreThanCausalIsKept) {
  const Tokens prompt = Tiny::prompt(40);
  EXPECT_TRUE(Tiny::is_greedy(
      prompt, Generator(device, Tiny::model(5)).generate(prompt, {.max_new_tokens = 20}), 5));
}

TEST_P(Decoding, EachRowOfABatchHasItsOwnLengthAndEnd) {
  const Generator generator(device, Tiny::model());
  const std::vector<Tokens> prompts{Tiny::prompt(1), Tiny::prompt(253, 2), Tiny::prompt(9, 3),
                                    Tiny::prompt(30, 4)};
  int of_last_row = 0;
  const auto answers = generator.generate_batch(
      prompts, {.max_new_tokens = 10, .on_token = [&](std::size_t row, std::int64_t) {
                  return row != 3 || ++of_last_row < 3;
                }});
  for (std::size_t row = 0; row < prompts.size(); ++row) {
    EXPECT_EQ(answers[row].size(), row == 3 ? 3U : 10U);
    EXPECT_TRUE(Tiny::is_greedy(prompts[row], answers[row])) << row;
  }
  // The row that stopped has kept its cache.
  Tokens longer = prompts[3];
  longer.insert(longer.end(), answers[3].begin(), answers[3].end());
  const std::uint64_t before = generator.info().computed_tokens;
  EXPECT_TRUE(Tiny::is_greedy(longer, {generator.next({}, {0, 0, 0, 1})[3]}));
  EXPECT_EQ(generator.info().computed_tokens, before + 1);
}

TEST_P(Decoding, GoingOnOrRewindingComputesOnlyWhatIsNew) {
  const Generator generator(device, Tiny::model());
  Tokens tokens = Tiny::prompt(50);
  const auto cost_of_logits = [&] {
    const std::uint64_t before = generator.info().computed_tokens;
    generator.set_tokens(tokens);
    const Floats all = Tiny::all_logits(tokens);
    EXPECT_THAT(generator.logits(),
                Pointwise(FloatNear(1e-3F), Floats(all.end() - Tiny::vocabulary, all.end())));
    return generator.info().computed_tokens - before;
  };
  EXPECT_EQ(cost_of_logits(), 50U);
  EXPECT_EQ(cost_of_logits(), 0U);
  tokens.insert(tokens.end(), {1, 2, 3});
  EXPECT_EQ(cost_of_logits(), 3U);
  tokens.resize(20);
  EXPECT_EQ(cost_of_logits(), 1U);
  tokens[10] = (tokens[10] + 1) % Tiny::vocabulary;
  EXPECT_EQ(cost_of_logits(), 10U);
  generator.trim();
  EXPECT_EQ(generator.info().capacity, 0);
  EXPECT_EQ(cost_of_logits(), 20U);
}

TEST_P(Decoding, SamplesFollowTheDistributionThatIsAskedFor) {
  constexpr int draws = 1500;
  const Generator generator(device, Tiny::model());
  const Tokens prompt = Tiny::prompt(3);
  generator.set_tokens(prompt);
  const Floats logits = generator.logits();
  std::vector<std::size_t> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::sort(ranked, std::greater(), [&](std::size_t token) { return logits[token]; });

  for (Sampling sampling :
       {Sampling{4}, Sampling{8, 5}, Sampling{8, 0, 0.5F}, Sampling{8, 9, 0.6F}}) {
    std::vector<double> chances;
    for (const std::size_t token : ranked)
      chances.push_back(std::exp(logits[token] / sampling.temperature));
    if (sampling.top_k > 0) chances.resize(sampling.top_k);
    const double enough = sampling.top_p * std::reduce(chances.begin(), chances.end());
    double total = 0;
    for (double& chance : chances) total += chance = total < enough ? chance : 0;
    chances.resize(ranked.size());

    std::vector<int> counts(logits.size());
    for (sampling.seed = 0; sampling.seed < draws; ++sampling.seed) {
      generator.set_tokens(prompt);
      ++counts.at(std::size_t(generator.next(sampling)[0]));
    }
    for (std::size_t rank = 0; rank < ranked.size(); ++rank) {
      const double expected = draws * chances[rank] / total;
      EXPECT_NEAR(counts[ranked[rank]], expected, expected > 0 ? 4 * std::sqrt(expected) + 1 : 0)
          << rank;
    }
  }
  const GenerateOptions seeded{.max_new_tokens = 20, .sampling = {.temperature = 5, .seed = 3}};
  EXPECT_EQ(generator.generate(prompt, seeded), generator.generate(prompt, seeded));
}

TEST_P(Decoding, EachFailureSaysWhyAndLeavesTheGeneratorUsable) {
  const Generator generator(device, Tiny::model());
  const auto expect_failure = [&](bp_status status, const char* text,
                                  const std::function<void()>& work) {
    EXPECT_THAT(failure_of(work), fails_with(status, text));
    EXPECT_TRUE(Tiny::is_greedy({5, 6}, generator.generate({5, 6}, {.max_new_tokens = 3})));
  };
  expect_failure(BP_INVALID_ARGUMENT, "the token 37 at position 1", [&] {
    generator.generate({1, 37});
  });
  expect_failure(BP_INVALID_ARGUMENT, "the token -1", [&] { generator.generate({-1}); });
  expect_failure(BP_INVALID_ARGUMENT, "is empty", [&] { generator.generate({}); });
  expect_failure(BP_INVALID_ARGUMENT, "temperature", [&] { generator.next({.temperature = -1}); });
  expect_failure(BP_INVALID_ARGUMENT, "tokens alone",
                 [&] { generator.reset(1, {Argument({1}, Floats{1}).named("x")}); });
  expect_failure(BP_INVALID_ARGUMENT, "limit of 700",
                 [&] { generator.generate(Tiny::prompt(705)); });
  Tokens last;
  expect_failure(BP_INVALID_ARGUMENT, "701 tokens is past the model's limit of 700", [&] {
    generator.generate(Tiny::prompt(697), {.on_token = [&](std::size_t, std::int64_t token) {
                         return last.push_back(token), true;
                       }});
  });
  ASSERT_EQ(last.size(), 4U);
  EXPECT_TRUE(Tiny::is_greedy(Tiny::prompt(697), last));
  expect_failure(BP_CANCELLED, "cancelled", [&] {
    generator.generate({1}, {.on_token = [&](std::size_t, std::int64_t) {
                         return std::thread([&] { generator.cancel(); }).join(), true;
                       }});
  });
  EXPECT_THAT(
      failure_of([&] { Generator(device, Tiny::model(), {.max_context = 8}).generate({1}); }),
      fails_with(BP_INVALID_ARGUMENT, "past the limit of 8"));
}

TEST_P(Decoding, AFullDeviceRefusesALongerCacheAndKeepsTheOldOne) {
  if (!device.has(BP_FEATURE_MEMORY_CONTROL)) GTEST_SKIP() << "the plugin has no memory limit";
  const Device small = open(48 << 20);
  const Generator generator(small, Tiny::model());
  // A row takes 32 KiB at first, and three times that while its cache doubles.
  generator.reset(600);
  const auto next_after = [&](const Tokens& prompt) {
    std::vector<std::uint8_t> wanted(600);
    wanted[0] = 1;
    generator.set_tokens(prompt);
    return generator.next({}, wanted)[0];
  };
  next_after(Tiny::prompt(20));
  EXPECT_THAT(failure_of([&] { next_after(Tiny::prompt(300)); }),
              fails_with(BP_OUT_OF_MEMORY, "cannot grow to 512"));
  EXPECT_TRUE(Tiny::is_greedy(Tiny::prompt(40), {next_after(Tiny::prompt(40))}));
  generator.trim();
  EXPECT_LT(small.memory().buffers, 1U << 20);
}

TEST_P(Decoding, ThePlainLoopGivesWhatOneRunOfAllTokensGives) {
  const Tokens tokens = Tiny::prompt(140);
  const Floats expected = Tiny::all_logits(tokens, 100);
  const Session session(device, Tiny::model(100));
  for (const bool on_device : {false, true}) {
    const Argument none({1, 1, 0, Tiny::head}, Floats());
    Results last =
        session.run({{{1, 1}, Tokens{tokens[0]}}, none, none}, {.results_on_device = on_device});
    for (std::int64_t i = 1; i < std::ssize(tokens); ++i) {
      last = session.run({{{1, 1}, Tokens{tokens[std::size_t(i)]}}, last[1], last[2]},
                         {.results_on_device = on_device});
      ASSERT_EQ(last[1].shape(), (Shape{1, 1, i + 1, Tiny::head}));
      Floats logits(Tiny::vocabulary);
      if (on_device)
        device.create_queue().read({last[0].handle(), 0}, logits.data(),
                                   logits.size() * sizeof(float));
      const auto row = expected.begin() + i * Tiny::vocabulary;
      ASSERT_THAT(on_device ? logits : values_of(last[0]),
                  Pointwise(FloatNear(1e-3F), Floats(row, row + Tiny::vocabulary)))
          << i;
    }
  }
}

TEST_P(Decoding, ResultsOnTheDeviceAreEachTheCallersToKeepChangeAndReorder) {
  const Session session(device, Tiny::model());
  const Session reference(make_runtime().open("cpu_generic"), Tiny::model());
  const Queue queue = device.create_queue();
  const auto read = [&](const Result& result) {
    Floats values(static_cast<std::size_t>(result.type().count()));
    queue.read({result.handle(), 0}, values.data(), result.type().bytes());
    return values;
  };
  const Argument none({3, 1, 0, Tiny::head}, Floats());
  const Buffer tokens = device.allocate(3 * sizeof(std::int64_t));
  std::vector<Results> steps;
  steps.push_back(
      session.run({{{3, 2}, Tiny::prompt(6)}, none, none}, {.results_on_device = true}));
  for (std::int64_t step = 0; step < 9; ++step) {
    const Result &keys = steps.back()[step == 4 ? 2 : 1], &values = steps.back()[step == 4 ? 1 : 2];
    if (step == 6) queue.write({values.handle(), 0}, Floats(Tiny::head, 3));
    queue.wait(queue.write(tokens, Tiny::prompt(3, step)));
    const Floats old_keys = read(keys), old_values = read(values);
    const Results expected = reference.run(
        {{{3, 1}, Tiny::prompt(3, step)}, {keys.shape(), old_keys}, {values.shape(), old_values}});
    Results found = session.run({Argument({BP_I64, {3, 1}}, tokens), keys, values},
                                {.results_on_device = true});
    for (std::size_t i = 0; i < found.size(); ++i)
      ASSERT_THAT(read(found[i]), Pointwise(FloatNear(1e-3F), values_of(expected[i]))) << step;
    EXPECT_EQ(read(keys), old_keys);
    EXPECT_EQ(read(values), old_values);
    steps.push_back(std::move(found));
  }
}

TEST(Generators, AndThePlainLoopLowerNothingForANewLength) {
  int lowerings = 0;
  const CustomOperator counted{"my", "Counted", [&](const CustomNode&, Values x) {
                                 ++lowerings;
                                 return std::vector{x[0] * 2.0};
                               }};
  const std::string file = Tiny::file(Tiny::positions, "Counted", "my");
  const Model model = parse_model(file.data(), file.size(), {counted});
  const Device device = make_runtime().open("cpu_generic");
  const Generator generator(device, model);
  generator.generate(Tiny::prompt(9), {.max_new_tokens = 2});
  const Session session(device, model);
  const Argument none({1, 1, 0, Tiny::head}, Floats()), token({1, 1}, Tokens{3});
  Results last = session.run({{{1, 5}, Tiny::prompt(5)}, none, none});
  last = session.run({token, last[1], last[2]});

  lowerings = 0;
  generator.generate(Tiny::prompt(14, 2), {.max_new_tokens = 200});
  for (int i = 0; i < 100; ++i) last = session.run({token, last[1], last[2]});
  EXPECT_EQ(lowerings, 0);
}

TEST(Generators, RefuseAModelWithoutACacheAndSayHowToExportIt) {
  using namespace onnx;
  const Model plain = parse(model(input("input_ids", {-1, -1}, i64) +
                                  step("Neg", {"input_ids"}, {"logits"}) + output("logits")));
  EXPECT_THAT(failure_of([&] { Generator(make_runtime().open("cpu_generic"), plain); }),
              fails_with(BP_UNSUPPORTED, "with-past"));
}

}  // namespace
}  // namespace backplane::testing
