#include "probe/vulkan/needs.hpp"

#include "platform/library.hpp"
#include "probe/vulkan/driver.hpp"
#include "probe/vulkan/vendor.hpp"

namespace backplane::core::vulkan {

Needs::Needs(const Field& member) : api(member["api"].version()) {
  for (const Field& feature : member.short_list("features")) features.push_back(feature.text());
}

const Vendor& Needs::vendor() const { return the_vendor; }

bool Needs::equals(const VendorNeeds& other) const {
  if (&other.vendor() != &the_vendor) return false;
  const auto& theirs = static_cast<const Needs&>(other);
  return api == theirs.api && features == theirs.features;
}

void Needs::load(const StackFiles& files) const {
  if (loaded_library(loader_name)) return;
  const Library loader(files.driver, Library::Stay::for_good);
}

Draft Needs::describe(const StackFiles& /*files*/) const {
  Draft draft;
  draft.set("api", api).set("features", features);
  return draft;
}

}  // namespace backplane::core::vulkan
