#include "kernels/kernels.hpp"

namespace backplane::cuda::kernels {
namespace {

constexpr int probe_threads_with_wgmma = 512;

/// Its attributes tell which of our compilations the driver has loaded.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
__global__ void __launch_bounds__(probe_threads_with_wgmma) probe_kernel() {}
#else
__global__ void probe_kernel() {}
#endif

/// For blocks that take a whole multiprocessor each, so that it holds for every kernel.
int max_cluster_size(int shared_bytes) {
  constexpr const char* sizing = "asking for the largest cluster";
  check(
      cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
      sizing);
  cudaLaunchConfig_t config{};
  config.gridDim = 8;
  config.blockDim = 512;
  config.dynamicSmemBytes = shared_bytes;
  int size = 1;
  check(cudaOccupancyMaxPotentialClusterSize(&size, probe_kernel, &config), sizing);
  return std::max(size, 1);
}

}  // namespace

Capabilities describe_gpu(int ordinal) {
  const auto attribute = [ordinal](cudaDeviceAttr name) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, name, ordinal), "describing the GPU");
    return value;
  };
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, probe_kernel), "loading the plugin's kernels");

  Capabilities gpu;
  gpu.compute_capability = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                           attribute(cudaDevAttrComputeCapabilityMinor);
  gpu.architecture = code.ptxVersion;
  gpu.multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  gpu.shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  if (gpu.architecture >= 90 && attribute(cudaDevAttrClusterLaunch) != 0) {
    gpu.max_cluster_size = max_cluster_size(gpu.shared_bytes);
  }
  gpu.has_memory_pools = attribute(cudaDevAttrMemoryPoolsSupported) != 0;
  gpu.has_cooperative_launch = attribute(cudaDevAttrCooperativeLaunch) != 0;
  gpu.has_wgmma = gpu.compute_capability == 90 && gpu.architecture == 90 &&
                  code.maxThreadsPerBlock == probe_threads_with_wgmma;
  gpu.megahertz = std::max(attribute(cudaDevAttrClockRate) / 1000, 1);
  gpu.gigabytes_per_second = std::max(attribute(cudaDevAttrMemoryClockRate) / 1000 *
                                          (attribute(cudaDevAttrGlobalMemoryBusWidth) / 4) / 1000,
                                      1);
  gpu.l2_bytes = attribute(cudaDevAttrL2CacheSize);
  check(cudaDriverGetVersion(&gpu.driver_version), "describing the driver");
  return gpu;
}

}  // namespace backplane::cuda::kernels
