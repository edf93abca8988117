// The "cuda" member of a manifest.
#pragma once

#include "probe/vendor.hpp"

namespace backplane::core::cuda {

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

struct Needs final : VendorNeeds {
  /// Throws BP_BAD_FILE.
  static Needs read(const Field& member);

  const Vendor& vendor() const override;
  const Version& toolkit_version() const override { return toolkit; }
  bool equals(const VendorNeeds& other) const override;
  std::vector<std::string> held_libraries() const override;
  void load(const StackFiles& files) const override;
  std::vector<std::string> parts_of(const StackFiles& files) const override;
  Draft describe(const StackFiles& files) const override;

  Version toolkit;
  std::vector<GpuTarget> targets;
  std::vector<LibraryNeed> libraries;  ///< In the order in which they must be loaded.
};

}  // namespace backplane::core::cuda
