#pragma once

#include "probe/vulkan/facts.hpp"
#include "probe/vulkan/needs.hpp"

namespace backplane::core::vulkan {

/// Whether a plugin fits a machine's Vulkan, and each of its devices.
StackVerdict judge(const Needs& needs, const Facts& facts);

Standing standing_of(const Gpu& gpu);

}  // namespace backplane::core::vulkan
