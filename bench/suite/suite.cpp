// Registers each built-in kernel, and each model given, for every device that the loader accepts.
//
//   backplane_suite [--benchmark_filter=REGEX ...] [MODEL[,[NAME=]SHAPE]...]...
//
// BACKPLANE_PLUGIN_PATH, BACKPLANE_DEVICE and BACKPLANE_THREADS apply.
#include <benchmark/benchmark.h>

#include <cstdio>
#include <sstream>

#include "bench/model_inputs.hpp"
#include "bench/workload.hpp"

namespace {

using namespace backplane;
using namespace backplane::cli;

struct Entry {
  std::string name;
  std::unique_ptr<Workload> workload;
};

Entry model_entry(const Runtime& runtime, const std::string& word) {
  std::istringstream parts(word);
  std::string path;
  std::getline(parts, path, ',');
  std::vector<std::string> shapes;
  for (std::string shape; std::getline(parts, shape, ',');) shapes.push_back(shape);
  auto workload = model_workload(runtime, path,
                                 tensors_of(bench_inputs(Model::load(path).inputs(), {}, shapes)),
                                 BP_PRECISION_F32);
  return {workload->name() + word.substr(path.size()), std::move(workload)};
}

void measure(benchmark::State& state, Workload& workload, const Device& device) {
  workload.set_up();
  if (workload.is_declined_by(device)) return state.SkipWithError("the device declines it");
  const Prepared prepared = workload.prepare(device);
  for (int warm_up = 0; warm_up < 3; ++warm_up) prepared();
  workload.verify(device, prepared.results());
  for ([[maybe_unused]] const auto iteration : state) prepared();
  if (prepared.flops > 0) {
    state.counters["FLOP"] = {prepared.flops, benchmark::Counter::kIsIterationInvariantRate};
  }
}

}  // namespace

int main(int count, char** words) try {
  benchmark::Initialize(&count, words);
  const Runtime runtime;
  std::vector<Entry> entries;
  for (auto& kernel : built_in_kernels(BP_PRECISION_F32)) {
    entries.push_back({kernel->name(), std::move(kernel)});
  }
  for (int i = 1; i < count; ++i) entries.push_back(model_entry(runtime, words[i]));

  const std::vector<bp_device_info> devices = runtime.devices("");
  benchmark::AddCustomContext("backplane_threads", concat(devices.at(0).threads));
  bool failed = false;
  for (const Entry& entry : entries) {
    for (const bp_device_info& info : devices) {
      const auto body = [&](benchmark::State& state) {
        capture_status([&] { measure(state, *entry.workload, runtime.open(info.id)); },
                       [&](const char* text) {
                         failed = true;
                         state.SkipWithError(text);
                       });
      };
      benchmark::RegisterBenchmark(concat(entry.name, '/', info.id).c_str(), body)
          ->UseRealTime()
          ->Unit(benchmark::kMillisecond);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
  return failed ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "backplane_suite: %s\n", error.what());
  return 1;
}
