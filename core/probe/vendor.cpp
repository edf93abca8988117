#include "probe/vendor.hpp"

#include "probe/cuda/vendor.hpp"
#include "probe/vulkan/vendor.hpp"

namespace backplane::core {

std::span<const Vendor* const> vendors() {
  static constexpr const Vendor* all[] = {&cuda::the_vendor, &vulkan::the_vendor};
  return all;
}

std::optional<Message> answer_probe(const Message& question) {
  for (const Vendor* vendor : vendors()) {
    if (question.at(0) == vendor->name()) return vendor->answer(question);
  }
  return std::nullopt;
}

}  // namespace backplane::core
