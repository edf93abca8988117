#pragma once

namespace backplane::cuda {

/// A plain description of a GPU and its software, from which every decision about it follows.
struct Capabilities {
  int compute_capability = 0;  ///< As in 86.
  int architecture = 0;        ///< That our code for it was compiled for. It may be older.
  int multiprocessors = 0;
  int shared_bytes = 0;          ///< The most that a block can have.
  int max_cluster_size = 1;      ///< A MIG slice may allow less than the usual 8.
  bool has_memory_pools = true;  ///< A virtual GPU may lack them.
  int driver_version = 0;        ///< As in 12030 for CUDA 12.3.
  int blas_version = 0;          ///< As in 130100 for cuBLAS 13.1.0.
  bool has_cooperative_launch = true;
  /// Whether our code for it has Hopper's own instructions: wgmma, with TMA to feed it.
  bool has_wgmma = false;
  int megahertz = 1500;
  int gigabytes_per_second = 1000;  ///< Of its memory.
  int l2_bytes = 4 << 20;

  bool has_int8_mma() const { return architecture >= 75; }
  bool has_async_mma() const { return architecture >= 80; }
  /// Whether cuBLASLt and cuDNN take bfloat16.
  bool has_bf16() const { return compute_capability >= 80; }
  /// Programmatic dependent launch.
  bool has_dependent_launch() const { return architecture >= 90; }
  /// Whether a capture can branch, and can keep dependent launches.
  bool has_graph_edge_data() const { return driver_version >= 12030; }
};

}  // namespace backplane::cuda
