// A host that meets a fault of faulty_loader.cpp, or ends with work in flight, and says what it
// saw.
//
//   vulkan_host once | exit | shutdown | replay | FUNCTION
#include <backplane/backplane.hpp>
#include <cstdio>
#include <cstdlib>

namespace backplane {
namespace {

constexpr std::int64_t side = 128;

struct Work {
  explicit Work(const Device& device) : queue(device.create_queue()) {
    Graph graph;
    const Value x = graph.input({BP_F32, {side, side}});
    graph.output(exp(x * 0.0) + matmul(x, x));
    plan = queue.prepare(graph);
    rebind(device);
  }

  void rebind(const Device& device) {
    input = device.allocate(sizeof(float) * side * side);
    output = device.allocate(input.size());
    queue.write(input, std::vector<float>(side * side, 1));
  }
  void start() const { plan.run({input}, {output}); }
  void run() const {
    start();
    if (queue.read<float>(output).back() != side + 1) fail(BP_FAILED, "a wrong result");
  }

  Queue queue;
  Plan plan;
  Buffer input, output;
};

template <class Body>
void say(const char* what, Body body) {
  std::printf("%s: %s\n", what, bp_status_name(capture_status(body, [](const char*) {})));
}

void act(const std::string& mode) {
  const Runtime runtime({.skip_trials = true});
  const Device device = runtime.open("vulkan");
  Work work(device);
  work.run();
  if (mode == "replay") {
    for (int i = 0; i < 10; ++i) {
      work.rebind(device);
      work.run();
    }
  } else if (mode == "exit" || mode == "shutdown") {
    for (int i = 0; i < 20; ++i) work.start();
    if (mode == "exit") std::exit(0);
    runtime.shutdown();
  } else if (mode != "once") {
    setenv("VULKAN_FAULT", mode.c_str(), 1);
    say("with the fault", [&] {
      const Buffer large = device.allocate(200 << 20);
      work.run();
    });
    unsetenv("VULKAN_FAULT");
    say("after it", [&] { work.run(); });
    say("reopened", [&] { Work(device.reopen()).run(); });
  }
}

}  // namespace
}  // namespace backplane

int main(int count, char** words) {
  const auto complain = [](const char* text) { std::fprintf(stderr, "%s\n", text); };
  return backplane::capture_status([&] { backplane::act(count > 1 ? words[1] : "once"); },
                                   complain);
}
