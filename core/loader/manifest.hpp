// Step 2: what a plugin file says that it is and needs. None of its code runs.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "loader/reason.hpp"
#include "platform/elf.hpp"
#include "probe/version.hpp"

namespace backplane::core {

/// Device code, named as nvcc does: sm_90a is a cubin, and compute_75 is PTX.
struct GpuTarget {
  enum class Reach : std::uint8_t { plain, family, exact };  ///< No suffix, f, or a.

  std::string name;
  bool ptx = false;
  Version capability;
  Reach reach = Reach::plain;

  static std::optional<GpuTarget> parse(std::string_view name);
  bool operator==(const GpuTarget&) const = default;
};

struct LibraryNeed {
  std::string name;  ///< One of vendor_library_names.
  Version built;
  Version minimum;

  bool operator==(const LibraryNeed&) const = default;
};

struct CudaNeeds {
  Version toolkit;
  std::vector<GpuTarget> targets;
  std::vector<LibraryNeed> libraries;  ///< In the order in which they must be loaded.

  bool operator==(const CudaNeeds&) const = default;
};

struct Manifest {
  std::string name;
  std::string version_text;
  Version version;
  std::string family;
  std::int64_t priority = 0;
  std::uint32_t abi_major = 0;
  std::uint32_t abi_minor = 0;
  std::vector<std::pair<std::string, std::string>> build;  ///< Settings, for people.
  std::optional<CudaNeeds> cuda;

  // These come from the file itself, so they cannot drift from its code.
  std::string architecture;
  std::vector<std::string> cpu_features;
  Version c_library;
};

inline constexpr std::size_t largest_manifest = 64U << 10U;
inline constexpr std::size_t longest_name = 63;

/// Both throw a Refusal.
LibraryFile read_plugin_file(const ByteSource& source);
Manifest read_manifest(const LibraryFile& file);

}  // namespace backplane::core
