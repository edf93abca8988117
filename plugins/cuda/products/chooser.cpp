#include "products/chooser.hpp"

#include <backplane_plugin_config.h>

#include <chrono>
#include <limits>

#include "products/stopwatch.hpp"

namespace backplane::cuda {
namespace {

/// Timings find the weights in the cache. In a plan they are not, and only our tiles fetch them
/// early.
constexpr float tiled_allowance = 1.1F;
constexpr std::size_t most_remembered = 2048;
constexpr std::size_t most_timed_of_a_source = 24;

/// Our own tiles are best where a product is so small that its time is mostly latency, and where
/// the channels are too few for cuDNN's tiles. The limits are in multiplications for each
/// multiprocessor; cuBLASLt takes over sooner than cuDNN, which is also slow to start.
bool favours_tiles(const Product& product, const Capabilities& gpu) {
  const std::int64_t load = product.y.count() * product.depth() / gpu.multiprocessors;
  // They also save a pass over the result of a short sum, if the vendor lacks its activation.
  if (product.activation.is_own() && product.depth() <= 256) return true;
  if (product.as_matmul()) return load <= 2'000'000;
  return load <= 8'000'000 || product.a.shape[1] < 32;
}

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

  const auto start = std::chrono::steady_clock::now();
  std::optional<Kernel> kernel = mode_ == Mode::tuned ? by_timing(product, key) : std::nullopt;
  if (!kernel) kernel = by_heuristics(product);
  if (!kernel && !product.has_epilogue()) {
    fail(BP_FAILED, product.op == BP_OP_MATMUL ? "cuBLASLt" : "cuDNN", " has no kernel for ", key,
         "; its installation may be incomplete");
  }
  const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
  log(concat(key, ": ", kernel ? kernel->name : "not fused", " (chosen in ", spent.count() / 1000,
             " us)"));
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
    if (source == tiled && !favours_tiles(product, gpu_)) continue;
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
  TuningFile::Choice choice{direct, 0};
  float best_time = std::numeric_limits<float>::infinity();
  std::string times;
  for (const Source source : {blas, dnn, tiled}) {
    Candidates all = candidates(source, product);
    if (source == tiled && !favours_tiles(product, gpu_)) {
      // Where the vendor cannot fuse a large product, it is better off without its epilogue.
      all.resize(std::min<std::size_t>(all.size(), best ? 2 : 0));
    }
    for (std::uint32_t index = 0, timed = 0; index < all.size() && timed < most_timed_of_a_source;
         ++index) {
      std::optional<Kernel> kernel = all[index]();
      if (!kernel) continue;
      ++timed;
      const float time = stopwatch.microseconds(*kernel);
      times += concat(times.empty() ? "" : ", ", kernel->name, ": ", static_cast<int>(time * 1000));
      // An earlier candidate is the likelier to be good in a real plan too.
      if (time > (source == tiled && choice.source != tiled ? tiled_allowance : 0.98F) * best_time)
        continue;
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
