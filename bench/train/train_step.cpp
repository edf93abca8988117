// Times one training step of `digits` with batch 64 and Adadelta: a call and its wait, with the
// data on the device. BACKPLANE_THREADS sets the threads.
//
//   backplane_train_step [DEVICE [f32|tf32|f16|bf16 [SECONDS [tuned]]]]
//
// JSON goes to standard output, and each kernel's median time to standard error.
#include <algorithm>
#include <backplane/backplane.hpp>
#include <backplane/train.hpp>
#include <chrono>
#include <cstdio>
#include <random>

#include "train/digits.hpp"

namespace {

using namespace backplane;
using Clock = std::chrono::steady_clock;

constexpr std::int64_t batch_size = 64;

bp_precision precision_named(const std::string& name) {
  if (name == "f32") return BP_PRECISION_F32;
  if (name == "tf32") return BP_PRECISION_TF32;
  if (name == "f16") return BP_PRECISION_F16;
  if (name == "bf16") return BP_PRECISION_BF16;
  fail(BP_INVALID_ARGUMENT, "there is no precision '", name, "'");
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void print_profile(const Trainer& trainer, Arguments batch) {
  std::vector<std::vector<ProfileSpan>> runs(5);
  for (auto& run : runs) run = trainer.profile(batch);
  for (std::size_t i = 0; i < runs[0].size(); ++i) {
    std::vector<double> times;
    for (const auto& run : runs) times.push_back(static_cast<double>(run.at(i).duration_ns) / 1e6);
    std::fprintf(stderr, "%9.4f ms  %s\n", median(times), runs[0][i].label.c_str());
  }
}

void measure(const std::string& request, const std::string& precision, double seconds, bool tuned) {
  const Runtime runtime;
  const Device device = runtime.open(request, {.tune = tuned});
  const TensorType pictures{BP_F32, {batch_size, 1, 28, 28}};
  const TensorType labels{BP_I64, {batch_size}};
  const Trainer trainer(device, cli::digits(), pictures,
                        {.optimizer = adadelta(), .precision = precision_named(precision)});

  std::mt19937 random(1);
  std::vector<float> pixels(pictures.count());
  std::vector<std::int64_t> classes(batch_size);
  for (float& pixel : pixels) pixel = std::normal_distribution<float>()(random);
  for (std::int64_t& label : classes) label = static_cast<std::int64_t>(random() % 10);
  const Buffer picture_buffer = device.allocate(pictures.bytes());
  const Buffer label_buffer = device.allocate(labels.bytes());
  const Queue queue = device.create_queue();
  queue.write(picture_buffer, pixels);
  queue.wait(queue.write(label_buffer, classes));
  const std::vector batch{Argument(pictures, picture_buffer), Argument(labels, label_buffer)};

  const double first_loss = trainer.step(batch);
  for (int warm_up = 0; warm_up < 3; ++warm_up) trainer.step(batch);
  std::vector<double> times;
  for (const auto start = Clock::now();
       times.size() < 5 || milliseconds_since(start) < 1000 * seconds;) {
    const auto before = Clock::now();
    trainer.enqueue_step(batch);
    trainer.wait();
    times.push_back(milliseconds_since(before));
  }
  const double last_loss = trainer.evaluate(batch).loss;
  if (!(last_loss < first_loss)) {
    fail(BP_FAILED, "the steps are wrong: the loss went from ", first_loss, " to ", last_loss);
  }
  print_profile(trainer, batch);
  std::printf(R"({"schema":1,"results":[{"device":"%s","workload":"digits_step","precision":"%s",)"
              R"("median_ms":%.4f,"min_ms":%.4f,"runs":%zu}]})"
              "\n",
              device.id().c_str(), precision.c_str(), median(times), std::ranges::min(times),
              times.size());
}

}  // namespace

int main(int count, char** words) try {
  measure(count > 1 ? words[1] : "", count > 2 ? words[2] : "f32",
          count > 3 ? std::stod(words[3]) : 2, count > 4);
} catch (const std::exception& error) {
  std::fprintf(stderr, "backplane_train_step: %s\n", error.what());
  return 1;
}
