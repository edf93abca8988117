// Asks a physical device what it can do, and decides what of that is used.
#pragma once

#include "kernels/capabilities.hpp"
#include "runtime/instance.hpp"

namespace backplane::vulkan {

struct Survey {
  /// Throws BP_UNSUPPORTED for a device that is too old.
  Survey(const Instance& instance, VkPhysicalDevice device);

  Capabilities gpu;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  std::uint32_t queue_family = 0;
  std::uint32_t timestamp_bits = 0;
  bool chooses_subgroup = false;  ///< Whether each pipeline must ask for gpu.subgroup.
  std::vector<const char*> extensions;
};

/// With what the survey has chosen, and one queue.
VkDevice create_device(const Instance& instance, VkPhysicalDevice device, const Survey& survey);

}  // namespace backplane::vulkan
