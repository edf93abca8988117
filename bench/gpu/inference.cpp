// Backplane's side of bench/compare/gpu.py: one model in float16 on the GPU.
//
//   gpu_inference MODEL FOLDER heuristic|tuned SHAPE...
//
// Each SHAPE, as in 1x3x224x224, is that of an input. The figures go to standard output as JSON.
#include <cstdio>
#include <future>

#include "caller.hpp"

namespace {

using namespace backplane;
using namespace backplane::bench;

constexpr int timed_calls = 100;

double calls_per_second(const Session& session, const std::vector<Input>& inputs, int threads) {
  constexpr int calls = 5 * timed_calls;
  std::vector<Queue> queues(threads);
  std::vector<Caller> callers;
  for (Queue& queue : queues) {
    queue = session.device().create_queue();
    median_milliseconds(callers.emplace_back(session, queue, inputs), 1);
  }
  const double total = milliseconds([&] {
    std::vector<std::future<void>> workers;
    for (const Caller& call : callers) {
      workers.push_back(std::async(std::launch::async, [&call] {
        for (int i = 0; i < calls; ++i) call();
      }));
    }
    for (auto& worker : workers) worker.get();
  });
  return threads * calls * 1000 / total;
}

/// With the first sample once more.
std::vector<Input> with_larger_batch(std::vector<Input> inputs) {
  for (Input& input : inputs) {
    const std::size_t old_size = input.bytes.size();
    ++input.type.shape[0];
    input.bytes.resize(input.type.bytes());
    std::copy_n(input.bytes.data(), input.bytes.size() - old_size, &input.bytes[old_size]);
  }
  return inputs;
}

void measure(const std::vector<std::string>& words) {
  const std::string& folder = words[1];
  const bool tuned = words[2] == "tuned";
  const Runtime runtime;
  const Device device = runtime.open("cuda", {.tune = tuned, .cache_directory = folder});
  const Session session(device, words[0], {.precision = BP_PRECISION_F16, .fallback = false});
  std::vector<Input> inputs;
  for (const Port& port : session.inputs()) {
    const TensorType type{port.element, parse_shape(words.at(3 + inputs.size()))};
    inputs.push_back(read_input(folder, inputs.size(), type));
  }

  const Queue queue = device.create_queue();
  const Caller call(session, queue, inputs);
  const double median = median_milliseconds(call, timed_calls);
  const bp_memory_stats memory = device.memory();
  call.save(folder);
  std::printf(R"({"first_ms":%.1f,"median_ms":%.4f,"peak_bytes":%s)", call.first_ms, median,
              concat(memory.peak).c_str());
  if (!tuned) {
    const Caller larger(session, queue, with_larger_batch(inputs));
    std::printf(R"(,"new_batch_ms":%.1f,"new_weight_bytes":%s)", larger.first_ms,
                concat(device.memory().constants - memory.constants).c_str());
    if (inputs[0].type.shape[0] == 1) {
      std::printf(R"(,"four_threads_gain":%.2f)",
                  calls_per_second(session, inputs, 4) / calls_per_second(session, inputs, 1));
    }
  }
  std::puts("}");
}

}  // namespace

int main(int count, char** words) {
  if (count < 5) {
    std::fputs("usage: gpu_inference MODEL FOLDER heuristic|tuned SHAPE...\n", stderr);
    return 2;
  }
  const bp_status status = capture_status(
      [&] {
        measure({words + 1, words + count});
      },
      [](const char* text) { std::fprintf(stderr, "%s\n", text); });
  return status == BP_OK ? 0 : 1;
}
