// A host written against the frozen headers. It passes each struct that can grow.
//
//   host DIRECTORY NEGATE_PLUGIN CPU_PLUGIN
#include <backplane/backplane.hpp>
#include <backplane/train.hpp>
#include <cmath>
#include <fstream>
#include <iostream>
#include <sstream>

#define REQUIRE(...) \
  if (!(__VA_ARGS__)) throw std::runtime_error("this does not hold: " #__VA_ARGS__)

namespace {

using namespace backplane;
using Floats = std::vector<float>;

bool near(const Floats& found, const Floats& expected) {
  const auto close = [](float a, float b) { return std::fabs(a - b) < 1e-5F; };
  return std::equal(found.begin(), found.end(), expected.begin(), expected.end(), close);
}

void run_a_graph(const Device& device) {
  REQUIRE(device.has(BP_FEATURE_HOST_MEMORY | BP_FEATURE_MEMORY_CONTROL | BP_FEATURE_PROFILE));
  Graph graph;
  graph.output(node(BP_OP_NEG, {graph.input({BP_F32, {2}})}));
  graph.output(node(BP_OP_NEG, {graph.constant({BP_F32, {2}})}));
  REQUIRE(device.supports(graph).at(1).accepted != 0);

  const Queue queue = device.create_queue();
  const Buffer x = device.allocate(8), y = device.allocate(16);
  queue.write(x, Floats{1, -2});
  const Plan plan = queue.prepare(graph, {device.constant({2}, Floats{3, 4})});
  REQUIRE(plan.profile({x}, {y, y.at(8)}).size() == 2);
  REQUIRE(queue.read<float>(y) == Floats{-1, 2, -3, -4});
  REQUIRE(device.memory().buffers >= 24 && device.memory().limit == 1 << 20);
}

/// The checkpoint is from after two of these steps, and the figures are from after the third.
void resume_training(const Device& device, const std::string& checkpoint) {
  const Trainer trainer(device, layers::linear(2), {BP_F32, {2, 2}}, {adamw(0.1)});
  const Floats x{1, 2, -3, 4};
  const std::vector<std::int64_t> labels{1, 0};
  trainer.load(checkpoint);
  REQUIRE(checkpoint_note(checkpoint) == "two steps" && trainer.steps() == 2);
  trainer.step({{{2, 2}, x}, {{2}, labels}});
  REQUIRE(trainer.weights().at(1).name == "bias");
  REQUIRE(near(trainer.flat_weights(),
               {-0.173002F, -0.160454F, 0.377134F, -0.131727F, -0.059593F, 0.291295F}));

  const Session session(device, trainer.model(), {});
  REQUIRE(session.inputs().at(0).shape == Shape{-1, 2});
  REQUIRE(near(session.run({{{1, 2}, Floats{0, 0}}})[0].values<float>(), trainer.weight("bias")));
}

void read_a_report(const Runtime& runtime, const std::string& path) {
  std::ostringstream json;
  json << std::ifstream(path).rdbuf();
  const Report report = Report::for_machine(runtime, json.str(), "auto");
  REQUIRE(report.text("/machine/gpus/0/capability") == "9.0");
  REQUIRE(report.plugins().at(0).name == "cpu_generic");
}

}  // namespace

int main(int count, char** words) try {
  REQUIRE(count == 4 && bp_version_number() >= BP_VERSION);
  const std::string directory = words[1];
  const Runtime runtime(RuntimeOptions{{words[2], words[3]}});
  const std::vector<bp_device_info> devices = runtime.devices();
  REQUIRE(devices.size() == 2);
  run_a_graph(runtime.open(devices[1].id, {1 << 20}));
  resume_training(runtime.open("cpu_generic"), directory + "/checkpoint.safetensors");
  read_a_report(runtime, directory + "/report.json");
  runtime.shutdown();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
