#include "runtime/system.hpp"

#include <backplane/kit/system.hpp>

namespace backplane::vulkan {

void* loader_entry() {
#if defined(_WIN32)
  const char* const library = "vulkan-1.dll";
#elif defined(__APPLE__)
  const char* const library = "libvulkan.1.dylib";
#else
  const char* const library = "libvulkan.so.1";
#endif
  return kit::find_vendor_symbol(library, "Vulkan loader", "vkGetInstanceProcAddr");
}

std::string disabled_features() { return kit::environment_variable("BACKPLANE_VULKAN_DISABLE"); }

std::int64_t process_id() { return kit::process_id(); }

}  // namespace backplane::vulkan
