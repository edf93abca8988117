#pragma once

#include <backplane/abi/table.h>

#include <mutex>
#include <unordered_map>

#include "gemm/gemm.hpp"
#include "gemm/tuning_file.hpp"
#include "runtime/memory.hpp"

namespace backplane::cuda {

/// Picks the kernel for each product, once for all of a device's plans. Any thread may use it.
class KernelSelector {
 public:
  enum class Mode {
    heuristic,
    tuned,
    /// For the self-test, in which our own kernels must not cover up for a broken library.
    vendor_only
  };

  KernelSelector(const bp_host_services& host, const Capabilities& gpu, Memory& memory,
                 SharedBlas& shared_blas, Mode mode, const bp_device_config& config);

  /// Null if the product is not basic, and is better done in several steps.
  std::shared_ptr<const Kernel> choose(const Gemm& gemm);
  /// Forgets its kernels. Plans keep theirs.
  void trim();

 private:
  /// The numbers are kept in tuning files.
  enum Source : std::uint32_t { tiled, blas, dnn, direct, wgmma, halo, float32 };

  Candidates candidates(std::uint32_t source, const Gemm& gemm);
  std::optional<Kernel> by_heuristics(const Gemm& gemm);
  std::optional<Kernel> checked(const Gemm& gemm, const Kernel& suggested);
  std::optional<Kernel> by_timing(const Gemm& gemm, const std::string& key);
  void log(const std::string& text) const { host_.log(host_.context, BP_LOG_DEBUG, text.c_str()); }

  const bp_host_services& host_;
  Capabilities gpu_;
  Memory& memory_;
  Mode mode_;
  std::mutex mutex_;
  Libraries libraries_;
  TuningFile tunings_;
  std::unordered_map<std::string, std::shared_ptr<const Kernel>> chosen_;
};

}  // namespace backplane::cuda
