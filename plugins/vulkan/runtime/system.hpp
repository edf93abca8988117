// What the plugin asks of the system. It has a file to itself, to keep the many macros of
// Windows' header from the others.
#pragma once

#include <cstdint>
#include <string>

namespace backplane::vulkan {

/// vkGetInstanceProcAddr. Throws BP_NO_DEVICE if there is no loader.
void* loader_entry();

/// The value of BACKPLANE_VULKAN_DISABLE.
std::string disabled_features();

std::int64_t process_id();

}  // namespace backplane::vulkan
