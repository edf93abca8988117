#pragma once

#include "probe/vulkan/facts.hpp"

namespace backplane::core::vulkan {

#if defined(_WIN32)
inline constexpr const char* loader_name = "vulkan-1.dll";
#elif defined(__APPLE__)
inline constexpr const char* loader_name = "libvulkan.1.dylib";
#else
inline constexpr const char* loader_name = "libvulkan.so.1";
#endif

/// Starts the loader at that place and every driver that it finds, any of which may crash or hang.
Facts probe_drivers(const std::string& place);

}  // namespace backplane::core::vulkan
