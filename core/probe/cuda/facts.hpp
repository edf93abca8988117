// Facts about a machine's CUDA stack, as plain data.
#pragma once

#include <array>
#include <backplane/abi/error.hpp>
#include <string>
#include <vector>

#include "probe/cuda/names.hpp"
#include "probe/version.hpp"

namespace backplane::core::cuda {

/// From CUDA's encoding, in which 12080 is 12.8.
inline Version decode_version(std::uint64_t encoded) {
  return encoded == 0 ? Version{} : Version{{encoded / 1000, encoded % 1000 / 10}};
}

/// How a driver or a vendor library answered its probe.
enum class Condition : std::uint8_t {
  usable,
  missing,
  broken,  ///< It does not load, or it reports an error that has no condition of its own.
  crashed,
  hung,
  stub,
  no_gpu,
  kernel_mismatch,
  compat_unsupported,
  incomplete,  ///< One of cuDNN's parts is missing.
  mixed        ///< One of cuDNN's parts belongs to another installation.
};

inline constexpr std::array<std::string_view, 11> condition_names = {"usable",
                                                                     "missing",
                                                                     "broken",
                                                                     "crashed",
                                                                     "hung",
                                                                     "stub",
                                                                     "no_gpu",
                                                                     "kernel_mismatch",
                                                                     "compat_unsupported",
                                                                     "incomplete",
                                                                     "mixed"};

/// What the probe of any library finds.
struct Finding {
  Condition condition = Condition::missing;
  std::string path;
  std::string detail;  ///< What is wrong, for people.
  Version version;
};

struct Gpu {
  std::string name;
  Version capability;
  std::uint64_t memory = 0;
  std::string uuid = {};  ///< 16 bytes, or none. No report has it.
};

/// Its version is the newest CUDA that it supports.
struct Driver : Finding {
  std::string release;  ///< The package's number, such as 580.65.06, where the file's name has it.
  bool ptx_forced = false;  ///< CUDA_FORCE_PTX_JIT makes it ignore cubins.
  std::vector<Gpu> gpus;
};

struct VendorLibrary : Finding {
  std::string name;  ///< One of vendor_library_names.
  Version cuda;      ///< The toolkit that it was built with.
};

/// In the order in which they must be loaded.
inline constexpr std::array<std::string_view, 4> vendor_library_names = {"cudart", "cublasLt",
                                                                         "cublas", "cudnn"};

struct Facts {
  Driver driver;
  std::vector<VendorLibrary> libraries;
};

}  // namespace backplane::core::cuda
