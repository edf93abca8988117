#include "gemm/selector.hpp"

#include <backplane_plugin_config.h>

#include <chrono>
#include <limits>

#include "gemm/heuristics.hpp"
#include "gemm/timer.hpp"

namespace backplane::cuda {
namespace {

/// Timings find the weights in the cache. In a plan they are not, and only our tiles fetch them
/// early.
constexpr float tiled_allowance = 1.1F;
constexpr std::size_t max_remembered = 2048;
constexpr std::size_t max_timed_of_a_source = 24;

std::string setting(const Capabilities& gpu, std::uint32_t ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, static_cast<int>(ordinal)), "describing the GPU");
  return concat(&properties.name[0], ' ', gpu.multiprocessors, ' ', gpu.architecture, ' ',
                gpu.max_cluster_size, ' ', gpu.driver_version, ' ', gpu.blas_version, ' ',
                dnn_version(), ' ', BP_PLUGIN_VERSION);
}

}  // namespace

KernelSelector::KernelSelector(const bp_host_services& host, const Capabilities& gpu,
                               Memory& memory, SharedBlas& shared_blas, Mode mode,
                               const bp_device_config& config)
    : host_(host), gpu_(gpu), memory_(memory), mode_(mode), libraries_(shared_blas) {
  if (mode == Mode::tuned && config.cache_directory != nullptr) {
    tunings_ = {config.cache_directory, setting(gpu, config.index)};
  }
}

std::shared_ptr<const Kernel> KernelSelector::choose(const Gemm& gemm) {
  const std::string key = to_string(gemm);
  const std::lock_guard lock(mutex_);
  if (const auto found = chosen_.find(key); found != chosen_.end()) return found->second;

  const auto start = std::chrono::steady_clock::now();
  std::optional<Kernel> kernel = mode_ == Mode::tuned ? by_timing(gemm, key) : std::nullopt;
  if (!kernel) kernel = by_heuristics(gemm);
  if (!kernel && gemm.is_basic()) {
    fail(BP_FAILED, gemm.op == BP_OP_MATMUL ? "cuBLASLt" : "cuDNN", " has no kernel for ", key,
         "; its installation may be incomplete");
  }
  const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
  log(concat(key, ": ", kernel ? kernel->name : "not fused", " (chosen in ", spent.count() / 1000,
             " us)"));
  if (chosen_.size() == max_remembered) chosen_.clear();
  return chosen_[key] = kernel ? std::make_shared<const Kernel>(std::move(*kernel)) : nullptr;
}

void KernelSelector::trim() {
  const std::lock_guard lock(mutex_);
  chosen_.clear();
}

Candidates KernelSelector::candidates(std::uint32_t source, const Gemm& gemm) {
  switch (source) {
    case tiled: return tiled_candidates(gemm, gpu_);
    case blas: return blas_candidates(gemm, gpu_, libraries_);
    case dnn: return dnn_candidates(gemm, libraries_);
    case wgmma: return wgmma_candidates(gemm, gpu_);
    case halo: return halo_candidates(gemm, gpu_);
    case float32: return float32_candidates(gemm, gpu_);
    default: return direct_candidates(gemm);
  }
}

std::optional<Kernel> KernelSelector::by_heuristics(const Gemm& gemm) {
  const bool is_self_test = mode_ == Mode::vendor_only;
  if (auto own = is_self_test ? std::nullopt : favoured_own_kernel(gemm, gpu_)) return own;
  for (const Source source : {blas, dnn, direct}) {
    if (is_self_test && source == direct) break;
    for (const Candidate& candidate : candidates(source, gemm)) {
      std::optional<Kernel> kernel = candidate();
      if (kernel) return source == dnn && !is_self_test ? checked(gemm, *kernel) : kernel;
    }
  }
  return std::nullopt;
}

/// cuDNN's first suggestion can be hundreds of times slower than its best.
std::optional<Kernel> KernelSelector::checked(const Gemm& gemm, const Kernel& suggested) try {
  // Even a poor kernel is over soon on so little.
  if (gemm.a.element == BP_F64 || roofline_nanoseconds(gemm, gpu_) < 100) return suggested;
  const auto is_slow = [&](const Kernel& kernel) {
    return is_far_off(
        1000 * KernelTimer(gemm, gpu_, memory_, libraries_).rough_microseconds(kernel), gemm, gpu_);
  };
  if (!is_slow(suggested)) return suggested;
  log(concat(suggested.name, " is far from the roofline, so others are timed"));
  const std::optional<Kernel> best = by_timing(gemm, to_string(gemm));
  // Without its epilogue a convolution has more engines.
  if (best && gemm.has_epilogue() && is_slow(*best)) return std::nullopt;
  return best.value_or(suggested);
} catch (const Error& error) {
  if (error.status() != BP_OUT_OF_MEMORY) throw;
  return suggested;
}

std::optional<Kernel> KernelSelector::by_timing(const Gemm& gemm, const std::string& key) try {
  if (const auto known = tunings_.find(key)) {
    const Candidates all = candidates(known->source, gemm);
    if (auto kernel = known->index < all.size() ? all[known->index]() : std::nullopt) return kernel;
  }
  KernelTimer timer(gemm, gpu_, memory_, libraries_);
  std::optional<Kernel> best;
  TuningFile::Choice choice{direct, 0};
  float best_time = std::numeric_limits<float>::infinity();
  std::string times;
  for (const Source source : {blas, dnn, wgmma, halo, float32, tiled}) {
    // Where only our kernels take an epilogue, a product may be better off without it.
    if (source == wgmma && !best && !favoured_own_kernel(gemm, gpu_)) break;
    const Candidates all = candidates(source, gemm);
    for (std::uint32_t index = 0, timed = 0; index < all.size() && timed < max_timed_of_a_source;
         ++index) {
      std::optional<Kernel> kernel = all[index]();
      if (!kernel) continue;
      if (kernel->nanoseconds > 3000 * best_time) break;
      ++timed;
      const float time = timer.microseconds(*kernel);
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
