// Uses both libraries, and prints the device that it computed on.
#include <backplane/backplane.hpp>
#include <backplane/nn.hpp>
#include <cstdio>

int main(int argc, char** argv) try {
  const backplane::Device device = backplane::Runtime().open(argc > 1 ? argv[1] : "");
  backplane::Graph graph;
  graph.output(relu(graph.input({BP_F32, {2}})));
  const backplane::Queue queue = device.create_queue();
  const backplane::Buffer x = device.allocate(8);
  const backplane::Buffer y = device.allocate(8);
  queue.write(x, std::vector<float>{-1, 2});
  queue.prepare(graph).run({x}, {y});
  if (queue.read<float>(y) != std::vector<float>{0, 2}) return 2;

  bp_model model = 0;
  if (bp_model_load("no such model", &model) != BP_BAD_FILE) return 3;
  std::puts(device.id().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
