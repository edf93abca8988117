#include "workers.hpp"

#include <thread>

#include "support/files.hpp"

namespace backplane::testing {

RuntimeOptions fragile_runtime() {
  return {.plugin_paths = {build_path("tests/isolation"), build_path("lib/backplane")}};
}

DeviceOptions isolated(std::chrono::milliseconds deadline) {
  return {.isolated = true, .deadline = deadline};
}

Relu::Relu(Device opened)
    : device(std::move(opened)),
      queue(device.create_queue()),
      input(device.allocate(3 * sizeof(float))),
      output(device.allocate(3 * sizeof(float))) {
  Graph graph;
  graph.output(relu(graph.input({BP_F32, {3}})));
  plan = queue.prepare(graph);
}

bp_ticket Relu::start(const Floats& x) const {
  queue.write(input, x);
  return plan.run({input}, {output});
}

Floats Relu::operator()(const Floats& x) const {
  queue.wait(start(x));
  return queue.read<float>(output);
}

void Relu::verify() const {
  if ((*this)({-1, 2, 3}) != Floats{0, 2, 3}) throw std::logic_error("relu gave a wrong result");
}

bool eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 4000; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

}  // namespace backplane::testing
