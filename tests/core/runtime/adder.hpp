// The smallest whole use of a device, for tests and for the hosts that they start.
#pragma once

#include <backplane/host/operators.hpp>
#include <backplane/host/runtime.hpp>

namespace backplane::testing {

using Floats = std::vector<float>;

/// y = x + 1, where the ones are a constant.
inline Graph add_constant_graph(std::int64_t count) {
  Graph graph;
  const Value x = graph.input({BP_F32, {count}});
  graph.output(x + graph.constant({BP_F32, {count}}));
  return graph;
}

/// One object of each kind. A run makes y = x + 1, and x starts as all 2.
struct Adder {
  explicit Adder(Device opened, std::size_t elements = 16)
      : count(elements),
        device(std::move(opened)),
        queue(device.create_queue()),
        x(device.allocate(count * sizeof(float))),
        y(device.allocate(count * sizeof(float))),
        ones(device.constant({static_cast<std::int64_t>(count)}, Floats(count, 1))),
        plan(queue.prepare(add_constant_graph(static_cast<std::int64_t>(count)), {ones})) {
    queue.write(x, Floats(count, 2));
  }

  bp_ticket run() const { return plan.run({x}, {y}); }
  bool gives_the_sum() const {
    run();
    return queue.read<float>(y) == Floats(count, 3);
  }

  std::size_t count;
  Device device;
  Queue queue;
  Buffer x;
  Buffer y;
  Constant ones;
  Plan plan;
};

}  // namespace backplane::testing
