#include <future>
#include <numeric>

#include "support/files.hpp"
#include "support/process.hpp"
#include "workers.hpp"

namespace backplane::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;
using ::testing::StartsWith;

TEST(IsolatedDevice, LacksOnlyForeignMemoryAndStreams) {
  constexpr std::uint32_t foreign = BP_FEATURE_DEVICE_POINTERS | BP_FEATURE_STREAMS;
  const Runtime runtime(fragile_runtime());
  for (const char* request : {"cpu", "fragile:0"}) {
    const bp_device_info inside = runtime.open(request).info();
    const bp_device_info outside = runtime.open(request, isolated()).info();
    EXPECT_STREQ(outside.id, inside.id);
    EXPECT_STREQ(outside.name, inside.name);
    // On a CPU a device pointer is a host pointer.
    const bool is_cpu = (inside.features & BP_FEATURE_HOST_MEMORY) != 0;
    EXPECT_EQ(outside.features, is_cpu ? inside.features : inside.features & ~foreign);
  }
}

TEST(IsolatedDevice, CopiesAnySizeBetweenEveryKindOfMemory) {
  const Runtime runtime(fragile_runtime());
  for (const char* request : {"cpu", "fragile:0"}) {
    const Device device = runtime.open(request, isolated());
    const Queue queue = device.create_queue();
    for (const std::size_t count : {1, 1000, 2'500'001}) {
      const std::uint64_t bytes = count * sizeof(float);
      Floats source(count);
      std::iota(source.begin(), source.end(), 1);
      Floats first(count);
      Floats second(count);
      const Buffer chain[] = {device.allocate(bytes), device.borrow(first.data(), bytes),
                              device.borrow(second.data(), bytes),
                              device.allocate(bytes, BP_MEMORY_HOST), device.allocate(bytes)};
      queue.write(chain[0], source);
      for (int i = 0; i < 4; ++i) queue.copy(chain[i + 1], chain[i], bytes);
      EXPECT_TRUE(queue.read<float>(chain[4]) == source) << request << ' ' << count;
      EXPECT_TRUE(second == source) << request << ' ' << count;
    }
  }
}

TEST(IsolatedDevice, UpdatesBorrowedMemoryInPlace) {
  const Device device = Runtime(fragile_runtime()).open("cpu", isolated());
  Graph graph;
  const Value state = graph.input({BP_F32, {2}});
  graph.update(state, state * 2);
  const Queue queue = device.create_queue();
  const Plan plan = queue.prepare(graph);
  Floats values{1, 2, 3};
  const Buffer buffer = device.borrow(values.data(), 12);
  queue.wait(plan.run({buffer.at(4)}, {buffer.at(4)}));
  EXPECT_FALSE(plan.profile({buffer.at(4)}, {buffer.at(4)}).empty());
  EXPECT_EQ(values, (Floats{1, 8, 12}));
}

TEST(IsolatedDevice, KeepsToItsMemoryLimit) {
  const Device device =
      Runtime(fragile_runtime()).open("cpu", {.memory_limit = 1 << 20, .isolated = true});
  const Buffer kept = device.allocate(1 << 19);
  EXPECT_EQ(device.memory().buffers, 1 << 19);
  EXPECT_THAT(failure_of([&] { device.allocate(1 << 20); }), StartsWith("BP_OUT_OF_MEMORY"));
  EXPECT_EQ(device.allocate(1 << 18).size(), 1 << 18);
}

TEST(IsolatedDevice, GivesItsReasonForDecliningANode) {
  Graph graph;
  graph.output(exp(relu(graph.input({BP_F32, {2}}))));
  const auto verdicts = Runtime(fragile_runtime()).open("fragile:0", isolated()).supports(graph);
  EXPECT_TRUE(verdicts[0].accepted);
  EXPECT_FALSE(verdicts[1].accepted);
  EXPECT_THAT(verdicts[1].reason, HasSubstr("only relu"));
}

TEST(IsolatedDevice, ForwardsEveryLogMessageBeforeTheCallReturns) {
  int heard = 0;
  RuntimeOptions options = fragile_runtime();
  options.log_user = &heard;
  options.log = [](void* count, bp_log_level level, const char* text) {
    if (level == BP_LOG_WARNING && std::string(text) == "from the plugin") {
      ++*static_cast<int*>(count);
    }
  };
  Relu(Runtime(options).open("fragile:0", isolated())).start({trigger(Fault::log), 0, 0});
  EXPECT_EQ(heard, 5000);
}

TEST(IsolatedDevice, CancelsARunFromAnotherThread) {
  const Relu relu(Runtime(fragile_runtime()).open("fragile:0", isolated()));
  auto run = std::async(std::launch::async, failure_of, [&] {
    relu({trigger(Fault::await_cancel), 0, 0});
  });
  while (run.wait_for(10ms) != std::future_status::ready) relu.queue.cancel();
  EXPECT_THAT(run.get(), StartsWith("BP_CANCELLED"));
  relu.verify();
}

TEST(IsolatedDevice, ServesManyThreadsAtOnce) {
  const Device device = Runtime(fragile_runtime()).open("cpu", isolated());
  std::future<bool> threads[8];
  for (float offset = 0; auto& thread : threads) {
    thread = std::async(std::launch::async, [&device, offset = ++offset] {
      const Queue queue = device.create_queue();
      for (std::size_t count = 1; count < 200'000; count += count / 4 + 1) {
        const Buffer buffer = device.allocate(count * sizeof(float));
        queue.write(buffer, Floats(count, offset));
        if (queue.read<float>(buffer) != Floats(count, offset)) return false;
      }
      return true;
    });
  }
  for (auto& thread : threads) EXPECT_TRUE(thread.get());
}

TEST(IsolatedDevice, PassesTheConformanceKitWithEachUsablePlugin) {
  const std::vector<bp_device_info> devices = Runtime().devices("cpu");
  ASSERT_FALSE(devices.empty());
  for (const bp_device_info& device : devices) {
    const std::string file =
        build_path(concat("lib/backplane/libbackplane_", +device.plugin, ".so"));
    const ProcessResult result =
        run_process({build_path("bin/backplane"), "check", file, "--isolate"});
    EXPECT_EQ(result.status, 0) << result.out << result.err;
  }
}

}  // namespace
}  // namespace backplane::testing
