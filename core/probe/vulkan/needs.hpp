#pragma once

#include "probe/vendor.hpp"

namespace backplane::core::vulkan {

/// A manifest's "vulkan" member.
struct Needs final : VendorNeeds {
  /// Throws BP_BAD_FILE.
  explicit Needs(const Field& member);

  const Vendor& vendor() const override;
  const Version& toolkit_version() const override { return api; }
  bool equals(const VendorNeeds& other) const override;
  std::vector<std::string> held_libraries() const override { return {}; }
  void load(const StackFiles& files) const override;
  Draft describe(const StackFiles& files) const override;

  Version api;
  std::vector<std::string> features;
};

}  // namespace backplane::core::vulkan
