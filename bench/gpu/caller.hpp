// Times a model with its data on the device. Its inputs are FOLDER/input<i>.bin. The outputs go to
// FOLDER/output<i>.bin, and the time of each kernel to FOLDER/profile.txt.
#pragma once

#include <backplane/backplane.hpp>
#include <backplane/nn.hpp>
#include <chrono>
#include <fstream>
#include <sstream>

namespace backplane::bench {

using Clock = std::chrono::steady_clock;

template <class Work>
double milliseconds(Work&& work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

inline Shape parse_shape(const std::string& text) {
  Shape shape;
  std::istringstream extents(text);
  for (std::string extent; std::getline(extents, extent, 'x');) shape.push_back(std::stoll(extent));
  return shape;
}

struct Input {
  TensorType type;
  std::vector<char> bytes;
};

inline Input read_input(const std::string& folder, std::size_t index, const TensorType& type) {
  std::ifstream file(concat(folder, "/input", index, ".bin"), std::ios::binary);
  std::vector<char> bytes(type.bytes());
  if (!file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) {
    fail(BP_BAD_FILE, "input ", index, " should have ", bytes.size(), " bytes");
  }
  return {type, std::move(bytes)};
}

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

template <class Work>
double median_milliseconds(const Work& call, int count) {
  for (int warm_up = 0; warm_up < 5; ++warm_up) call();
  std::vector<double> times(static_cast<std::size_t>(count));
  for (double& time : times) time = milliseconds(call);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace backplane::bench
