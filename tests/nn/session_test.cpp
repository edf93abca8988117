#include <numeric>
#include <random>
#include <thread>

#include "nn/rig.hpp"

namespace backplane::testing {
namespace {

using namespace onnx;

constexpr std::int64_t width = 8192;

/// y = relu(x) + w and z = -x, for x of [n, width] and a weight too large to stay on the host.
Model wide_model() {
  Floats w(width);
  std::iota(w.begin(), w.end(), 0.0F);
  return parse(model(input("x", {-1, width}) + weight(floats("w", {width}, w)) +
                     step("Relu", {"x"}, {"r"}) + step("Add", {"r", "w"}, {"y"}) +
                     step("Neg", {"x"}, {"z"}) + output("y") + output("z")));
}

bool gives_right_results(const Session& session, std::int64_t rows = 1) {
  const std::vector<Result> results = session.run({{{rows, width}, Floats(rows * width, 2)}});
  return results[0].shape() == Shape{rows, width} &&
         results[0].values<float>().back() == width + 1 && results[1].values<float>().front() == -2;
}

ScopedVariable declining(const std::vector<int>& ops) {
  std::string list = ",";
  for (const int op : ops) list += concat(op, ',');
  return {"PICKY_DECLINES", list};
}

/// For promises that hold whether a device works on host memory or on its own.
class Sessions : public ::testing::TestWithParam<std::string> {
 protected:
  Runtime runtime = make_runtime();
  Device device = runtime.open(GetParam());
};

INSTANTIATE_TEST_SUITE_P(, Sessions, ::testing::Values("picky_host", "picky_remote"),
                         [](const auto& test) { return test.param; });

TEST_P(Sessions, TakeAnyExtentOfADynamicAxisAndEmptyTensors) {
  const Session session(device, wide_model());
  for (const int rows : {1, 7, 2, 7}) EXPECT_TRUE(gives_right_results(session, rows));
  EXPECT_EQ(session.run({{{0, width}, Floats()}})[0].shape(), (Shape{0, width}));
}

TEST_P(Sessions, ArgumentsAndValuesOfTemporariesStayValid) {
  const Session session(device,
                        parse(model(input("x", {-1}) + step("Neg", {"x"}, {"y"}) + output("y"))));
  const Argument first({2}, Floats{1, 2});
  const Argument second(session.run({first})[0]);
  Floats seen;
  for (const float y : session.run({second})[0].values<float>()) seen.push_back(y);
  EXPECT_THAT(seen, ElementsAre(1, 2));
}

TEST_P(Sessions, MatchArgumentsByNameAndThenInOrder) {
  const Session session(device, parse(model(input("a", {}) + input("b", {}) +
                                            step("Sub", {"a", "b"}, {"y"}) + output("y"))));
  const Floats one{1}, five{5};
  EXPECT_THAT(values_of(session.run({{{}, five}, {{}, one}})[0]), ElementsAre(4));
  EXPECT_THAT(values_of(session.run({{{}, five}, Argument({}, one).named("a")})[0]),
              ElementsAre(-4));
}

TEST_P(Sessions, SayWhichInputIsWrongAndWhatWasExpected) {
  const Session session(device, wide_model());
  const Floats row(width);
  const Argument good({1, width}, row);
  const auto failure = [&](Arguments arguments) {
    return failure_of([&] { session.run(arguments); });
  };
  EXPECT_EQ(failure({good.named("X")}),
            "BP_INVALID_ARGUMENT: the model has no input 'X'; it has 'x' float32[n, 8192]");
  EXPECT_THAT(failure({{{width}, row}}),
              HasSubstr("'x': expected float32[n, 8192], but got float32[8192]"));
  EXPECT_THAT(failure({{{1, width}, std::vector<double>(width)}}),
              HasSubstr("but got float64[1, 8192]"));
  EXPECT_THAT(failure({{{2, width}, row}}), HasSubstr("takes 65536 bytes, but 32768 were given"));
  EXPECT_THAT(failure({{{1LL << 62, width}, row}}), HasSubstr("2^48"));
  EXPECT_THAT(failure({}), HasSubstr("nothing was given for the model's input 'x'"));
  EXPECT_THAT(failure({good, good}), HasSubstr("too many inputs"));
  EXPECT_THAT(failure({good.named("x"), good.named("x")}), HasSubstr("given twice"));
  EXPECT_THAT(failure({Argument(TensorType{BP_F32, {1, width}})}),
              HasSubstr("neither data nor a place"));
  EXPECT_THAT(failure_of([&] { session.run({good}, {.outputs = {"q"}}); }),
              HasSubstr("no output 'q'"));
  EXPECT_TRUE(gives_right_results(session));
}

TEST_P(Sessions, NameTheAxisAndTheNodeThatTheShapesDoNotFit) {
  const Session session(device, parse(model(input("a", {-1}) + input("b", {-1}) +
                                            step("Add", {"a", "b"}, {"y"}) + output("y"))));
  EXPECT_THAT(
      failure_of([&] {
        session.run({{{2}, Floats(2)}, {{3}, Floats(3)}});
      }),
      ::testing::AllOf(HasSubstr("BP_INVALID_ARGUMENT: the inputs disagree on the axis 'n'"),
                       HasSubstr("the Add node 'y', given float32[2], float32[3]")));
}

TEST_P(Sessions, GiveOutputsThatAreInputsWeightsOrTheSameValue) {
  const Session session(
      device, parse(model(input("x", {2}) + weight(floats("w", {}, {9})) +
                          step("Neg", {"x"}, {"y"}) + step("Identity", {"y"}, {"z"}) + output("x") +
                          output("w") + output("y") + output("z"))));
  const auto results = session.run({{{2}, Floats{1, 2}}}, {.outputs = {"z", "w", "x", "y"}});
  EXPECT_THAT(values_of(results[0]), ElementsAre(-1, -2));
  EXPECT_THAT(values_of(results[1]), ElementsAre(9));
  EXPECT_THAT(values_of(results[2]), ElementsAre(1, 2));
  EXPECT_THAT(values_of(results[3]), ElementsAre(-1, -2));
}

TEST_P(Sessions, TakeMisalignedHostMemory) {
  const Bytes shifted = "." + raw(Floats(width, 3));
  const Session session(device, wide_model());
  EXPECT_EQ(values_of(session.run(
                {{{BP_F32, {1, width}}, shifted.data() + 1, shifted.size() - 1}})[1])[5],
            -3);
}

TEST_P(Sessions, KeyTheirPlansByTheValuesThatDecideAShape) {
  const Session session(device, parse(model(input("x", {6}) + input("shape", {2}, i64) +
                                            step("Reshape", {"x", "shape"}, {"y"}) + output("y"))));
  const Queue queue = device.create_queue();
  const Buffer on_device = device.allocate(16);
  for (const Extents& shape : {Extents{2, 3}, Extents{6, 1}, Extents{2, 3}}) {
    EXPECT_EQ(session.run({{{6}, Floats(6)}, {{2}, shape}})[0].shape(), Shape(shape));
    queue.wait(queue.write(on_device, shape));
    EXPECT_EQ(session.run({{{6}, Floats(6)}, Argument({BP_I64, {2}}, on_device)})[0].shape(),
              Shape(shape));
  }
}

TEST_P(Sessions, LetADeviceWorkOutAShapeThatTheHostCannot) {
  const Session session(device,
                        parse(model(input("x", {3}) + step("ArgMax", {"x"}, {"best"}) +
                                    step("ConstantOfShape", {"best"}, {"y"}) + output("y"))));
  EXPECT_EQ(session.run({{{3}, Floats{0, 5, 1}}})[0].shape(), Shape{1});
  EXPECT_EQ(session.run({{{3}, Floats{0, 1, 5}}})[0].shape(), Shape{2});
}

/// relu(x + w) for one row, and x * w for several.
Model branching_model() {
  const Bytes branches =
      attribute_graph("else_branch", step("Mul", {"x", "w"}, {"m"}) + output("m")) +
      attribute_graph("then_branch",
                      step("Add", {"x", "w"}, {"s"}) + step("Relu", {"s"}, {"r"}) + output("r"));
  return parse(model(input("x", {-1, width}) + weight(floats("w", {width}, Floats(width, 3))) +
                     weight(integers("one", {1}, {1})) +
                     step("Shape", {"x"}, {"rows"}, attribute("end", 1)) +
                     step("Equal", {"rows", "one"}, {"single"}) +
                     step("If", {"single"}, {"y"}, branches) + output("y")));
}

TEST_P(Sessions, TakeTheBranchThatTheShapesChooseAndFetchAWeightThatOnlyTheDeviceHas) {
  const ScopedVariable declined = declining({BP_OP_MUL});
  const Session session(device, branching_model());
  EXPECT_EQ(values_of(session.run({{{1, width}, Floats(width, 2)}})[0]).back(), 5);
  EXPECT_EQ(values_of(session.run({{{2, width}, Floats(2 * width, 2)}})[0]).back(), 6);
}

TEST_P(Sessions, KeepAWeightOnTheHostIfTheDeviceCouldNotGiveItBack) {
  const ScopedVariable declined = declining({BP_OP_MUL, BP_OP_RESHAPE});
  const Session session(device, branching_model());
  session.run({{{1, width}, Floats(width, 2)}});
  EXPECT_EQ(values_of(session.run({{{2, width}, Floats(2 * width, 2)}})[0]).back(), 6);
}

TEST_P(Sessions, LeaveResultsOnTheDeviceAndTakeThemBack) {
  const Session session(device, wide_model());
  const auto first =
      session.run({{{1, width}, Floats(width, 2)}}, {.outputs = {"z"}, .results_on_device = true});
  EXPECT_EQ(first[0].data(), nullptr);
  EXPECT_EQ(values_of(session.run({first[0]})[1])[0], 2);
}

TEST_P(Sessions, SayWhereEachNodeRunsAndWhy) {
  const ScopedVariable declined = declining({BP_OP_RELU});
  const Queue queue = device.create_queue();
  const Call call = Session(device, wide_model())
                        .prepare(queue, {Argument(TensorType{BP_F32, {1, width}})}, {"y"});
  const std::vector<Step> steps = call.explain();
  ASSERT_EQ(steps.size(), 2U);
  EXPECT_EQ(
      concat(steps[0].node, ' ', steps[0].node_type, ' ', steps[0].label, ' ', steps[0].device),
      "r Relu relu cpu_generic:0");
  EXPECT_EQ(steps[0].reason, device.id() + ": not today");
  EXPECT_EQ(steps[1].device + steps[1].reason, device.id());

  const Buffer x = device.allocate(4 * width), y = device.allocate(4 * width);
  queue.write(x, Floats(width, 2));
  const std::vector<Step> timed = call.profile({x}, {y});
  ASSERT_EQ(timed.size(), 2U);
  EXPECT_EQ(timed[0].node + timed[1].node, "ry");
  EXPECT_GE(timed[1].start_ns, timed[0].start_ns + timed[0].duration_ns);
  EXPECT_EQ(queue.read<float>(y)[7], 9);
  EXPECT_THAT(failure_of([&] { call.run({x}, {}); }), HasSubstr("BP_INVALID_ARGUMENT"));
}

TEST_P(Sessions, NameEachDeclinedOperatorWhenFallbackIsOff) {
  const ScopedVariable declined = declining({BP_OP_RELU, BP_OP_NEG});
  const Session session(device, wide_model(), {.fallback = false});
  EXPECT_THAT(failure_of([&] { gives_right_results(session); }),
              AllOf(HasSubstr("BP_UNSUPPORTED"), HasSubstr("Relu node 'r'"),
                    HasSubstr("Neg node 'z'"), HasSubstr("not today")));
}

Bytes random_model(std::mt19937& random) {
  Bytes graph = input("v0", {-1, 3}) + input("v1", {3}) + weight(floats("v2", {3}, {1, -2, 3})) +
                weight(floats("v3", {}, {2}));
  constexpr int count = 20;
  for (int i = 4; i < count; ++i) {
    const auto earlier = [&] { return concat('v', random() % i); };
    const Names types{"Relu", "Neg", "Abs", "Identity", "Add", "Sub", "Max", "Min"};
    const std::size_t kind = random() % types.size();
    graph += step(types[kind], kind < 4 ? Names{earlier()} : Names{earlier(), earlier()},
                  {concat('v', i)});
    if (i + 1 == count || random() % 4 == 0) graph += output(concat('v', i));
  }
  return model(graph);
}

TEST_P(Sessions, GiveTheSameResultsWhicheverOperatorsFallBack) {
  const Device whole = runtime.open("cpu_generic");
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const Model generated = parse(random_model(random));
    std::vector<int> ops{BP_OP_RELU, BP_OP_NEG, BP_OP_ABS,  BP_OP_ADD,    BP_OP_SUB,
                         BP_OP_MAX,  BP_OP_MIN, BP_OP_FILL, BP_OP_RESHAPE};
    std::erase_if(ops, [&](int) { return random() % 2 == 0; });
    const ScopedVariable declined = declining(ops);
    const Session split(device, generated), reference(whole, generated);
    for (const std::int64_t rows : {2, 90, 0, 2}) {
      Floats x(rows * 3);
      for (float& value : x) value = static_cast<float>(random() % 19) - 9;
      const Floats bias{4, 0, -1};
      const std::vector<Argument> arguments{{{rows, 3}, x}, {{3}, bias}};
      const auto got = split.run(arguments), expected = reference.run(arguments);
      for (std::size_t i = 0; i < got.size(); ++i)
        ASSERT_EQ(values_of(got[i]), values_of(expected[i])) << seed;
    }
  }
}

TEST_P(Sessions, RecoverFromALostDeviceOnlyIfAskedTo) {
  const Session plain(device, wide_model());
  const Session recovering(device, wide_model(), {.recover = true});
  ASSERT_TRUE(gives_right_results(recovering));
  {
    const ScopedVariable fault("PICKY_FAULT", concat(int{BP_DEVICE_LOST}));
    EXPECT_THAT(failure_of([&] { gives_right_results(recovering); }), HasSubstr("BP_DEVICE_LOST"));
  }
  EXPECT_THAT(failure_of([&] { gives_right_results(plain); }), HasSubstr("BP_DEVICE_LOST"));
  EXPECT_TRUE(gives_right_results(recovering));
  EXPECT_EQ(recovering.device().allocate(4).size(), 4U);
}

TEST_P(Sessions, GoOnAfterARunFailsOrACancelFindsNothingToEnd) {
  const Session session(device, wide_model());
  {
    const ScopedVariable fault("PICKY_FAULT", concat(int{BP_FAILED}));
    EXPECT_THAT(failure_of([&] { gives_right_results(session); }), HasSubstr("BP_FAILED"));
  }
  session.cancel();
  EXPECT_TRUE(gives_right_results(session));
}

TEST_P(Sessions, EndARunThatAnotherThreadCancels) {
  const Session session(device, wide_model());
  const std::jthread canceller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) session.cancel();
  });
  std::string failure = "BP_OK";
  while (failure == "BP_OK")
    failure = failure_of([&] { EXPECT_TRUE(gives_right_results(session, 50)); });
  EXPECT_THAT(failure, HasSubstr("BP_CANCELLED"));
}

TEST_P(Sessions, WorkAgainOnSmallerInputsAfterTheDeviceWasFull) {
  const Session session(runtime.open(GetParam(), {.memory_limit = 1 << 20}), wide_model());
  const Floats large(200 * width);
  EXPECT_THAT(failure_of([&] {
                session.run({{{200, width}, large}}, {.results_on_device = true});
              }),
              HasSubstr("BP_OUT_OF_MEMORY"));
  EXPECT_TRUE(gives_right_results(session));
}

TEST_P(Sessions, KeepOneCopyOfTheWeightsAndLittleElseOverThousandsOfShapes) {
  const Session session(
      device,
      parse(model(input("x", {-1}) + weight(floats("w", {width}, Floats(width, 1))) +
                  weight(integers("step", {}, {1})) + weight(integers("zero", {}, {0})) +
                  step("Size", {"x"}, {"n"}) + step("Range", {"zero", "n", "step"}, {"i"}) +
                  step("Gather", {"w", "i"}, {"g"}) + step("Add", {"x", "g"}, {"y"}) +
                  output("y"))),
      {.plan_limit = 4});
  constexpr int longest = 2000;
  for (int length = 1; length <= longest; ++length) {
    ASSERT_EQ(values_of(session.run({{{length}, Floats(length, 1)}})[0]).back(), 2);
  }
  // Each of the plans has its own int64 range, and one more plan exists while it is made.
  EXPECT_LT(device.memory().constants, 4 * width + 5 * 8 * longest);
  session.trim();
  const bp_memory_stats trimmed = device.memory();
  EXPECT_LT(trimmed.constants, 5 * width);
  EXPECT_EQ(trimmed.buffers + trimmed.scratch, 0U);
}

TEST_P(Sessions, OnACpuPackTheirWeightsAheadAndReadALargeTableWhereItLies) {
  constexpr std::int64_t rows = 8192, columns = 64;
  Floats table(rows * columns);
  std::iota(table.begin(), table.end(), 0.0F);
  const Session session(
      device, parse(model(input("i", {-1}, i64) + weight(floats("table", {rows, columns}, table)) +
                          weight(floats("w", {columns, columns}, Floats(columns * columns, 1))) +
                          step("Gather", {"table", "i"}, {"g"}) +
                          step("MatMul", {"g", "w"}, {"y"}) + output("y"))));
  session.preload();
  const std::uint64_t ahead = device.memory().constants;
  const std::vector<std::int64_t> indices{0, 2};
  EXPECT_EQ(values_of(session.run({{{2}, indices}})[0]).back(), 128 * 64 + 63 * 32);
  if (device.id().starts_with("cpu_")) {
    EXPECT_EQ(ahead, columns * columns * sizeof(float));
    EXPECT_EQ(device.memory().constants, ahead);
  }
}

TEST_P(Sessions, CanBePreloadedThoughTheMadeUpExtentsDoNotFit) {
  const Session session(device,
                        parse(model(input("x", {-1}) + weight(integers("shape", {2}, {3, -1})) +
                                    step("Reshape", {"x", "shape"}, {"y"}) + output("y"))));
  session.preload();
  EXPECT_EQ(session.run({{{6}, Floats(6)}})[0].shape(), (Shape{3, 2}));
}

TEST_P(Sessions, RunFromManyThreadsWhileTheyAreTrimmedAndThenShutDown) {
  const ScopedVariable declined = declining({BP_OP_RELU});
  const Session session(device, wide_model(), {.plan_limit = 2});
  std::atomic<int> runs = 0;
  std::vector<std::jthread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&] {
      const std::string failure = failure_of([&] {
        for (;;) EXPECT_TRUE(gives_right_results(session, 1 + runs++ % 5));
      });
      EXPECT_THAT(failure, HasSubstr("BP_SHUT_DOWN"));
      runs = 1000;
    });
  }
  while (runs < 100) session.trim();
  runtime.shutdown();
}

TEST_P(Sessions, OutliveTheirModelAndDeviceAsCallsAndResultsOutliveThem) {
  Session session(device, wide_model());
  const Queue queue = device.create_queue();
  const Buffer x = device.allocate(4 * width), z = device.allocate(4 * width);
  device.reset();
  const Call call = session.prepare(queue, {Argument(TensorType{BP_F32, {1, width}})}, {"z"});
  const std::vector<Result> results = session.run({{{1, width}, Floats(width, 2)}});
  const bp_session stale = session.handle();
  session.reset();
  EXPECT_EQ(bp_session_trim(stale), BP_INVALID_HANDLE);
  EXPECT_EQ(bp_session_trim(call.handle()), BP_INVALID_HANDLE);

  queue.write(x, Floats(width, 4));
  queue.wait(call.run({x}, {z}));
  EXPECT_EQ(queue.read<float>(z)[0], -4);
  runtime.shutdown();
  EXPECT_THAT(failure_of([&] { call.explain(); }), HasSubstr("BP_SHUT_DOWN"));
  EXPECT_EQ(values_of(results[1])[0], -2);
}

TEST(Session, NamesTheDeclinedNodesWhenThereIsNoCpuToFallBackTo) {
  const ScopedVariable declined = declining({BP_OP_RELU});
  const Runtime runtime(
      {.plugin_paths = {build_path("tests/picky")}, .skip_trials = true, .load_in_place = true});
  const Session session(runtime.open("picky_host"), wide_model());
  EXPECT_THAT(failure_of([&] { gives_right_results(session); }),
              HasSubstr("BP_UNSUPPORTED: no device can run 1 of the model's steps: relu"));
}

#if !defined(_WIN32)
TEST(Session, GoesOnInAForkedChild) {
  const Session session(make_runtime().open("cpu_generic"), wide_model());
  ASSERT_TRUE(gives_right_results(session, 1));
  const pid_t child = fork();
  if (child == 0) _exit(gives_right_results(session, 1) && gives_right_results(session, 2) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

TEST(Session, LetsTheProcessExitWhileAnotherThreadRunsIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_during_runs = [] {
    static const Session session(make_runtime().open("cpu_generic"), wide_model());
    static std::atomic<int> runs = 0;
    std::thread([handle = session.handle()] {
      const Floats x(width);
      const Argument given({1, width}, x);
      const bp_argument argument = given.to_c();
      for (bp_result results[2];; ++runs) {
        bp_session_run(handle, &argument, 1, nullptr, results, 2);
        for (const bp_result& result : results) bp_release(result.owner);
      }
    }).detach();
    while (runs < 3) std::this_thread::yield();
    std::exit(7);
  };
  EXPECT_EXIT(exit_during_runs(), ::testing::ExitedWithCode(7), "");
}

TEST(Session, RefusesNullPointersUnknownFlagsAndAWrongResultCount) {
  const Device device = make_runtime().open("cpu_generic");
  const Model wide = wide_model();
  bp_session handle = 1;
  const bp_session_options options{sizeof options, 1U << 9, 0, 0};
  EXPECT_EQ(bp_session_create(device.handle(), wide.handle(), &options, &handle), BP_UNSUPPORTED);
  EXPECT_EQ(handle, 0U);
  EXPECT_EQ(bp_session_create(wide.handle(), wide.handle(), nullptr, &handle), BP_INVALID_HANDLE);
  EXPECT_EQ(bp_session_create(device.handle(), device.handle(), nullptr, &handle),
            BP_INVALID_HANDLE);
  EXPECT_EQ(bp_model_load(nullptr, &handle), BP_INVALID_ARGUMENT);

  const Session session(device, wide);
  const Floats x(width);
  const Argument given({1, width}, x);
  const bp_argument argument = given.to_c();
  bp_result result{{}, 1, nullptr};
  EXPECT_EQ(bp_session_run(session.handle(), nullptr, 1, nullptr, &result, 1), BP_INVALID_ARGUMENT);
  EXPECT_EQ(bp_session_run(session.handle(), &argument, 1, nullptr, &result, 1),
            BP_INVALID_ARGUMENT);
  EXPECT_EQ(result.owner, 0U);
}

}  // namespace
}  // namespace backplane::testing
