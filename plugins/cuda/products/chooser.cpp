#include "products/chooser.hpp"

#include <backplane_plugin_config.h>

#include <limits>

#include "products/stopwatch.hpp"

namespace backplane::cuda {
namespace {

constexpr std::size_t most_remembered = 2048;
constexpr std::size_t most_timed_of_a_source = 12;

/// Multiplications for each multiprocessor, in a forward product.
std::int64_t load(const Product& product, const Capabilities& gpu) {
  return product.y.count() * product.depth() / gpu.multiprocessors;
}

/// Below this load a product's time is mostly latency, which our own tiles have least of.
constexpr std::int64_t light_load = 2'000'000;

std::string setting(const Capabilities& gpu, std::uint32_t ordinal) {
  cudaDeviceProp properties{};
  int driver = 0;
  check(cudaGetDeviceProperties(&properties, static_cast<int>(ordinal)), "describing the GPU");
  check(cudaDriverGetVersion(&driver), "describing the driver");
  return concat(&properties.name[0], ' ', gpu.multiprocessors, ' ', gpu.architecture, ' ', driver,
                ' ', blas_version(), ' ', dnn_version(), ' ', BP_PLUGIN_VERSION);
}

}  // namespace

Chooser::Chooser(const bp_host_services& host, const Capabilities& gpu, Memory& memory, Mode mode,
                 const bp_device_config& config)
    : host_(host), gpu_(gpu), memory_(memory), mode_(mode) {
  if (mode == Mode::tuned && config.cache_directory != nullptr) {
    tunings_ = {config.cache_directory, setting(gpu, config.index)};
  }
}

std::shared_ptr<const Kernel> Chooser::choose(const Product& product) {
  const std::string key = to_string(product);
  const std::lock_guard lock(mutex_);
  if (const auto found = chosen_.find(key); found != chosen_.end()) return found->second;

  std::optional<Kernel> kernel = mode_ == Mode::tuned ? by_timing(product, key) : std::nullopt;
  if (!kernel) kernel = by_heuristics(product);
  if (!kernel && !product.has_epilogue()) {
    fail(BP_FAILED, product.op == BP_OP_MATMUL ? "cuBLASLt" : "cuDNN", " has no kernel for ", key,
         "; its installation may be incomplete");
  }
  log(concat(key, ": ", kernel ? kernel->name : "not fused"));
  if (chosen_.size() == most_remembered) chosen_.clear();
  return chosen_[key] = kernel ? std::make_shared<const Kernel>(std::move(*kernel)) : nullptr;
}

void Chooser::trim() {
  const std::lock_guard lock(mutex_);
  chosen_.clear();
}

Candidates Chooser::candidates(std::uint32_t source, const Product& product) {
  switch (source) {
    case tiled: return tiled_candidates(product, gpu_);
    case blas: return blas_candidates(product, libraries_);
    case dnn: return dnn_candidates(product, libraries_);
    default: return direct_candidates(product);
  }
}

std::optional<Kernel> Chooser::by_heuristics(const Product& product) {
  for (const Source source : {tiled, blas, dnn, direct}) {
    if (mode_ == Mode::vendor_only && (source == tiled || source == direct)) continue;
    if (source == tiled && load(product, gpu_) > light_load) continue;
    for (const Candidate& candidate : candidates(source, product)) {
      if (std::optional<Kernel> kernel = candidate()) return kernel;
    }
  }
  return std::nullopt;
}

std::optional<Kernel> Chooser::by_timing(const Product& product, const std::string& key) try {
  if (const auto known = tunings_.find(key)) {
    const Candidates all = candidates(known->source, product);
    if (auto kernel = known->index < all.size() ? all[known->index]() : std::nullopt) return kernel;
  }
  Stopwatch stopwatch(product, gpu_, memory_, libraries_);
  std::optional<Kernel> best;
  TuningFile::Choice choice{};
  float best_time = std::numeric_limits<float>::infinity();
  std::string times;
  for (const Source source : {tiled, blas, dnn}) {
    const Candidates all = candidates(source, product);
    for (std::uint32_t index = 0, timed = 0; index < all.size() && timed < most_timed_of_a_source;
         ++index) {
      std::optional<Kernel> kernel = all[index]();
      if (!kernel) continue;
      ++timed;
      const float time = stopwatch.microseconds(*kernel);
      times += concat(times.empty() ? "" : ", ", kernel->name, ": ", static_cast<int>(time * 1000));
      // An earlier candidate is the likelier to be good in a real plan too.
      if (time > 0.98F * best_time) continue;
      best = std::move(kernel);
      best_time = time;
      choice = {source, index};
    }
  }
  log(concat("timed in nanoseconds: ", times));
  if (best) tunings_.add(key, choice);
  return best;
} catch (const Error& error) {
  if (error.status() != BP_OUT_OF_MEMORY) throw;
  log(concat("no room to time kernels: ", error.what()));
  return std::nullopt;
}

}  // namespace backplane::cuda
