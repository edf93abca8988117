#include "runtime/api.hpp"

namespace backplane::vulkan {

void check(VkResult result, const char* doing) {
  switch (result) {
    case VK_SUCCESS:
    case VK_INCOMPLETE: return;
    case VK_ERROR_DEVICE_LOST: fail(BP_DEVICE_LOST, "the GPU was lost or reset while ", doing);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
      fail(BP_OUT_OF_MEMORY, "the GPU ran out of memory while ", doing);
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_MEMORY_MAP_FAILED:
      fail(BP_OUT_OF_MEMORY, "the host ran out of memory while ", doing);
    case VK_ERROR_INCOMPATIBLE_DRIVER:
      fail(BP_NO_DEVICE, "no Vulkan driver was found while ", doing);
    case VK_ERROR_FEATURE_NOT_PRESENT:
      fail(BP_UNSUPPORTED, "a feature was missing while ", doing, "; `backplane doctor` names it");
    default:
      fail(BP_FAILED, "the Vulkan driver gave error ", static_cast<int>(result), " while ", doing);
  }
}

}  // namespace backplane::vulkan
