// Prints the largest value of one convolution of ones. first_result.py times it from outside.
#include <algorithm>
#include <backplane/backplane.hpp>
#include <cstdio>

int main(int count, char** words) try {
  using namespace backplane;
  const Runtime runtime;
  const Device device = runtime.open(count > 1 ? words[1] : "");
  const Queue queue = device.create_queue();

  Graph graph;
  const Value picture = graph.input({BP_F32, {1, 3, 224, 224}});
  const Value weights = graph.input({BP_F32, {64, 3, 3, 3}});
  graph.output(conv(picture, weights));

  const std::vector<float> ones(std::size_t{3} * 224 * 224, 1.0F);
  const Buffer in = device.allocate(ones.size() * sizeof(float));
  const Buffer out = device.allocate(sizeof(float) * 64 * 222 * 222);
  queue.write(in, ones);
  queue.prepare(graph).run({in, in}, {out});
  std::printf("%g\n", static_cast<double>(std::ranges::max(queue.read<float>(out))));
  std::fflush(stdout);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
