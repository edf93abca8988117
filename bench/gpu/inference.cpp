// Backplane's side of bench/compare/gpu.py: one model in float16 on the GPU.
//
//   gpu_inference MODEL FOLDER heuristic|tuned SHAPE...
//
// Each SHAPE, as in 1x3x224x224, is that of an input, whose bytes are in FOLDER/input<i>.bin. The
// outputs go to FOLDER/output<i>.bin, the figures to standard output as JSON, and the time of each
// kernel to FOLDER/profile.txt.
#include <backplane/backplane.hpp>
#include <backplane/nn.hpp>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <future>
#include <sstream>

namespace {

using namespace backplane;
using Clock = std::chrono::steady_clock;

constexpr int timed_calls = 100;

template <class Work>
double milliseconds(Work&& work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  std::istringstream extents(text);
  for (std::string extent; std::getline(extents, extent, 'x');) shape.push_back(std::stoll(extent));
  return shape;
}

struct Input {
  TensorType type;
  std::vector<char> bytes;
};

/// A call, with its data on the device.
class Caller {
 public:
  Caller(const Session& session, const Queue& queue, const std::vector<Input>& inputs)
      : queue_(queue) {
    const Device device = session.device();
    std::vector<Argument> arguments;
    for (const Input& input : inputs) {
      arguments.emplace_back(input.type);
      inputs_.push_back(buffers_.emplace_back(device.allocate(input.type.bytes())));
      queue_.write(inputs_.back(), input.bytes);
    }
    queue_.wait();
    first_ms = milliseconds([&] {
      call_ = session.prepare(queue_, arguments);
      for (const TensorType& type : call_.output_types()) {
        outputs_.push_back(buffers_.emplace_back(device.allocate(type.bytes())));
      }
      (*this)();
    });
  }

  /// From preparing to the first result.
  double first_ms = 0;

  void operator()() const { queue_.wait(call_.run(inputs_, outputs_)); }

  void save(const std::string& folder) const {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const auto bytes = queue_.read<char>(buffers_[inputs_.size() + i]);
      std::ofstream(concat(folder, "/output", i, ".bin"), std::ios::binary)
          .write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    }
    std::ofstream profile(folder + "/profile.txt");
    for (const Step& step : call_.profile(inputs_, outputs_)) {
      profile << step.duration_ns << " ns\t" << step.label << '\t' << step.node << '\n';
    }
  }

 private:
  const Queue& queue_;
  Call call_;
  std::vector<Buffer> buffers_;
  std::vector<bp_binding> inputs_, outputs_;
};

double median_milliseconds(const Caller& call) {
  for (int warm_up = 0; warm_up < 10; ++warm_up) call();
  std::vector<double> times(timed_calls);
  for (double& time : times) time = milliseconds(call);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double calls_per_second(const Session& session, const std::vector<Input>& inputs, int threads) {
  constexpr int calls = 5 * timed_calls;
  std::vector<Queue> queues(threads);
  std::vector<Caller> callers;
  for (Queue& queue : queues) {
    queue = session.device().create_queue();
    median_milliseconds(callers.emplace_back(session, queue, inputs));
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
    std::ifstream file(concat(folder, "/input", inputs.size(), ".bin"), std::ios::binary);
    std::vector<char> bytes(type.bytes());
    if (!file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) {
      fail(BP_BAD_FILE, "input ", inputs.size(), " should have ", bytes.size(), " bytes");
    }
    inputs.push_back({type, std::move(bytes)});
  }

  const Queue queue = device.create_queue();
  const Caller call(session, queue, inputs);
  const double median = median_milliseconds(call);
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
