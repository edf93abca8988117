// backplane_soak batches DEVICE MODEL [CALLS]: float16 at batch 1, 4, ... 130, 100 calls each.
// backplane_soak calls DEVICE MODEL [CALLS]: float32 at batch 1, 1,000,000 calls.
//
// The model has one float32 input, with the batch first. Another thread checks each result against
// cpu_generic's and then releases it. Memory may grow by 1% after the warm-up.
#include <malloc.h>
#include <unistd.h>

#include <backplane/host/runtime.hpp>
#include <backplane/nn/session.hpp>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <deque>
#include <fstream>
#include <mutex>
#include <random>
#include <thread>

namespace {

using namespace backplane;

/// Takes results from the caller, and checks and releases them on its own thread.
class Collector {
 public:
  explicit Collector(Results expected) : expected_(std::move(expected)) {}

  void take(Results results) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return waiting_.size() < 4; });
    waiting_.push_back(std::move(results));
    changed_.notify_all();
  }

  /// The worst relative L2 error so far, once all results are gone.
  double finish() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return waiting_.empty(); });
    return worst_;
  }

 private:
  /// Over all outputs together, since one of them may be a single number near zero.
  double error_of(const Results& results) const {
    double difference = 0;
    double norm = 0;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const float* wanted = expected_[i].values<float>().data();
      for (const float found : results[i].values<float>()) {
        difference += (found - *wanted) * (found - *wanted);
        norm += *wanted * *wanted;
        ++wanted;
      }
    }
    return std::isnan(difference) ? INFINITY : std::sqrt(difference / norm);
  }

  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
      Results results = std::move(waiting_.front());
      lock.unlock();
      const double error = error_of(results);
      results.clear();
      lock.lock();
      worst_ = std::max(worst_, error);
      waiting_.pop_front();
      changed_.notify_all();
    }
  }

  Results expected_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Results> waiting_;
  double worst_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

double host_mib() {
  malloc_trim(0);
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(getpagesize()) / (1 << 20);
}

/// For a GPU the driver's own figure, which also counts what the vendor's libraries hold.
double device_mib(const Device& device) {
  const bp_device_info info = device.info();
  if (std::string_view(info.family) != "cuda") {
    const bp_memory_stats stats = device.memory();
    return static_cast<double>(stats.buffers + stats.constants + stats.scratch) / (1 << 20);
  }
  const std::string query =
      concat("nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits --id=", info.index);
  const std::unique_ptr<FILE, int (*)(FILE*)> answer(popen(query.c_str(), "r"), pclose);
  double used = 0;
  if (!answer || std::fscanf(answer.get(), "%lf", &used) != 1) fail(BP_FAILED, query, " failed");
  return used;
}

bool soak(bool sweep, const std::string& request, const std::string& path, long calls) {
  const std::int64_t largest = sweep ? 130 : 1;
  const Runtime runtime;
  const Model model = Model::load(path);
  Shape shape = model.inputs().at(0).shape.value();
  shape[0] = largest;
  std::vector<float> values(static_cast<std::size_t>(product(shape)));
  std::mt19937 random(1);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  Collector collector(Session(runtime.open("cpu_generic"), model).run({{shape, values}}));

  const Device device = runtime.open(request);
  const Session session(device, model, {.precision = sweep ? BP_PRECISION_F16 : BP_PRECISION_F32});
  const auto pass = [&](long times) {
    for (shape[0] = 1; shape[0] <= largest; shape[0] += 3) {
      const TensorType type{BP_F32, shape};
      for (long i = 0; i < times; ++i) {
        collector.take(session.run({{type, values.data(), type.bytes()}}));
      }
    }
    return collector.finish();
  };
  // Scratch memory grows throughout the first pass, so a GPU records its graphs anew in the second.
  for (int warm_up = 0; warm_up < 2; ++warm_up) pass(std::max(calls / 40, 3L));
  const double host_before = host_mib();
  const double device_before = device_mib(device);
  const double error = pass(calls);
  const double host_after = host_mib();
  const double device_after = device_mib(device);

  const bool passed = error <= (sweep ? 1e-2 : 1e-4) && host_after <= 1.01 * host_before &&
                      device_after <= 1.01 * device_before;
  std::printf(
      "%s: %ld calls for each batch size; worst error %.1e; host %.2f to %.2f MiB; device "
      "%.2f to %.2f MiB: %s\n",
      device.id().c_str(), calls, error, host_before, host_after, device_before, device_after,
      passed ? "passed" : "FAILED");
  return passed;
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view mode = count == 4 || count == 5 ? arguments[1] : "";
  if (mode != "batches" && mode != "calls") {
    std::fputs("usage: backplane_soak batches|calls DEVICE MODEL [CALLS]\n", stderr);
    return 2;
  }
  bool passed = false;
  const auto run = [&] {
    const long usual = mode == "batches" ? 100 : 1'000'000;
    passed = soak(mode == "batches", arguments[2], arguments[3],
                  count == 5 ? std::stol(arguments[4]) : usual);
  };
  capture_status(run, [](const char* text) { std::fprintf(stderr, "%s\n", text); });
  return passed ? 0 : 1;
}
