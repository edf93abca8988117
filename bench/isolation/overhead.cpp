// What isolation adds to a call:
//
//   isolation_overhead DEVICE [MODEL.onnx]
//
// The same device is opened in this process and isolated, and the two take turns, so that a change
// in the machine's speed falls on both. A model's open extents are set to 1.
#include <algorithm>
#include <backplane/backplane.hpp>
#include <backplane/nn.hpp>
#include <cstdio>
#include <functional>

namespace backplane {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Bytes = std::vector<unsigned char>;

struct Workload {
  std::function<void()> call;
  std::function<Bytes()> result;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The median call of one turn, in microseconds. The first call only wakes the device.
double take_turn(const Workload& workload) {
  workload.call();
  std::vector<double> times;
  for (const auto end = Clock::now() + 20ms; times.size() < 3 || Clock::now() < end;) {
    const auto start = Clock::now();
    workload.call();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  return median(times);
}

void compare(const char* name, const Workload& inside, const Workload& isolated) {
  std::vector<double> base;
  std::vector<double> added;
  for (int round = 0; round < 31; ++round) {
    base.push_back(take_turn(inside));
    added.push_back(take_turn(isolated) - base.back());
  }
  if (inside.result() != isolated.result()) fail(BP_FAILED, name, ": the results differ");
  std::printf("%-28s %12.1f %+12.1f %+9.1f%%\n", name, median(base), median(added),
              100 * median(added) / median(base));
}

/// Floats in [-1, 1), or zeros for any other type.
Bytes input_of(const TensorType& type) {
  Bytes bytes(type.bytes());
  for (std::int64_t i = 0; type.element == BP_F32 && i < type.count(); ++i) {
    reinterpret_cast<float*>(bytes.data())[i] = static_cast<float>(i * 37 % 256) / 128 - 1;
  }
  return bytes;
}

/// Runs a Plan or a Call on data that stays on the device.
template <class Runnable>
Workload on_device(const Device& device, Queue queue, Runnable runnable,
                   const std::vector<TensorType>& inputs, const std::vector<TensorType>& outputs) {
  struct State {
    Queue queue;
    Runnable runnable;
    std::vector<Buffer> buffers = {};
    std::vector<bp_binding> inputs = {};
    std::vector<bp_binding> outputs = {};
  };
  const auto state = std::make_shared<State>(State{std::move(queue), std::move(runnable)});
  for (const TensorType& type : inputs) {
    state->inputs.push_back(state->buffers.emplace_back(device.allocate(type.bytes())));
    state->queue.write(state->inputs.back(), input_of(type));
  }
  for (const TensorType& type : outputs) {
    state->outputs.push_back(state->buffers.emplace_back(device.allocate(type.bytes())));
  }
  return {[state] { state->queue.wait(state->runnable.run(state->inputs, state->outputs)); },
          [state] { return state->queue.template read<unsigned char>(state->buffers.back()); }};
}

Workload tiny(const Device& device) {
  const TensorType type{BP_F32, {16}};
  Graph graph;
  graph.output(relu(graph.input(type)));
  Queue queue = device.create_queue();
  Plan plan = queue.prepare(graph);
  return on_device(device, std::move(queue), std::move(plan), {type}, {type});
}

std::vector<TensorType> input_types(const Session& session) {
  std::vector<TensorType> types;
  for (const Port& port : session.inputs()) {
    Shape shape = port.shape.value_or(Shape());
    std::replace(shape.begin(), shape.end(), -1, 1);
    types.push_back({port.element, shape});
  }
  return types;
}

Workload model_on_device(const Session& session) {
  const std::vector<TensorType> inputs = input_types(session);
  const Device device = session.device();
  Queue queue = device.create_queue();
  Call call = session.prepare(queue, std::vector<Argument>(inputs.begin(), inputs.end()));
  const std::vector<TensorType> outputs = call.output_types();
  return on_device(device, std::move(queue), std::move(call), inputs, outputs);
}

Workload model_from_host(const Session& session) {
  const auto data = std::make_shared<std::vector<Bytes>>();
  std::vector<Argument> arguments;
  for (const TensorType& type : input_types(session)) {
    arguments.emplace_back(type, data->emplace_back(input_of(type)).data(), type.bytes());
  }
  const auto run = [&session, data, arguments] {
    const std::vector<Result> results = session.run(arguments);
    const auto* first = static_cast<const unsigned char*>(results.back().data());
    return Bytes(first, first + results.back().type().bytes());
  };
  return {run, run};
}

void measure(const char* request, const char* model) {
  const Runtime runtime;
  const Device inside = runtime.open(request);
  const auto start = Clock::now();
  const Device isolated = runtime.open(inside.id(), {.isolated = true});
  std::printf("%s (%s): a worker starts in %.1f ms\n", inside.id().c_str(), inside.info().name,
              std::chrono::duration<double, std::milli>(Clock::now() - start).count());

  std::printf("%-28s %12s %12s\n", "microseconds", "in process", "isolation");
  compare("relu of 16 values", tiny(inside), tiny(isolated));
  if (model == nullptr) return;
  const Session first(inside, model);
  const Session second(isolated, model);
  compare("model, data on the device", model_on_device(first), model_on_device(second));
  compare("model, data from the host", model_from_host(first), model_from_host(second));
}

}  // namespace
}  // namespace backplane

int main(int count, char** words) try {
  if (count != 2 && count != 3) {
    std::fputs("usage: isolation_overhead DEVICE [MODEL.onnx]\n", stderr);
    return 2;
  }
  backplane::measure(words[1], words[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
