#pragma once

#include <backplane/kit/backend.hpp>

#include "runtime/api.hpp"

namespace backplane::vulkan {

class Instance : public InstanceFunctions, kit::Object {
 public:
  /// Throws BP_NO_DEVICE without a loader or a driver.
  Instance();
  ~Instance() override;

  /// Discrete GPUs, integrated ones, virtual ones and software, each in the loader's order. The
  /// core's probe lists them so too.
  std::vector<VkPhysicalDevice> physical_devices() const;
  kit::DeviceDescription describe(VkPhysicalDevice device) const;

  template <class Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(vkGetInstanceProcAddr(handle_, name));
  }

 private:
  VkInstance handle_ = VK_NULL_HANDLE;
};

/// Whether the list has an extension of that name.
bool offers(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

}  // namespace backplane::vulkan
