#pragma once

#include <cstdint>

namespace backplane::vulkan {

/// The shape of a product of cooperative matrices, with float16 factors and float32 sums.
struct MatrixShape {
  int m = 0, n = 0, k = 0;

  explicit operator bool() const { return m != 0; }
};

/// What a device has said of itself. Lowering knows nothing else of it.
struct Capabilities {
  int subgroup = 1;  ///< The size that every pipeline gets, or 1 if the device promises none.
  int cores = 32;    ///< Multiprocessors or compute units; a guess where the device does not tell.
  std::int64_t shared_bytes = 16 << 10;
  std::int64_t max_groups = 65535;  ///< In one dispatch.
  std::uint64_t max_buffer_bytes = 1 << 30;
  /// What one submission may hold, so that a slow device of this kind is far from its watchdog.
  double max_work = 0x1p34;
  MatrixShape matrices = {};
  bool has_float64 = false;
  bool has_dot_product = false;
  bool packs_to_nearest = false;
  bool has_unified_memory = false;
  bool is_software = false;  ///< Then compiling a shader takes longer than running it.
};

}  // namespace backplane::vulkan
