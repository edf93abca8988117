#include "runtime/instance.hpp"

#include "runtime/system.hpp"

namespace backplane::vulkan {

bool offers(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(extensions,
                             [&](const auto& each) { return name == each.extensionName; });
}

Instance::Instance() {
  vkGetInstanceProcAddr = reinterpret_cast<PFN_vkGetInstanceProcAddr>(loader_entry());
  if (vkGetInstanceProcAddr == nullptr)
    fail(BP_NO_DEVICE, "the Vulkan loader has no vkGetInstanceProcAddr");

  auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "Backplane";
  application.apiVersion = VK_API_VERSION_1_3;
  auto info = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
  info.pApplicationInfo = &application;
  // Without this, the loader hides drivers that are layered on another API, such as MoltenVK.
  const char* const portability = "VK_KHR_portability_enumeration";
  const auto list =
      find<PFN_vkEnumerateInstanceExtensionProperties>("vkEnumerateInstanceExtensionProperties");
  if (offers(list_of<VkExtensionProperties>(
                 [&](auto count, auto items) { list(nullptr, count, items); }),
             portability)) {
    info.flags = 1;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  check(find<PFN_vkCreateInstance>("vkCreateInstance")(&info, nullptr, &handle_),
        "starting Vulkan");
#define BP_VULKAN_FIND(name) vk##name = find<PFN_vk##name>("vk" #name);
  BP_VULKAN_INSTANCE_FUNCTIONS(BP_VULKAN_FIND)
#undef BP_VULKAN_FIND
}

Instance::~Instance() { vkDestroyInstance(handle_, nullptr); }

std::vector<VkPhysicalDevice> Instance::physical_devices() const {
  std::vector<VkPhysicalDevice> devices = list_of<VkPhysicalDevice>([&](auto count, auto items) {
    check(vkEnumeratePhysicalDevices(handle_, count, items), "listing the GPUs");
  });
  std::ranges::stable_sort(devices, {}, [&](VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(device, &properties);
    switch (properties.deviceType) {
      case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 0;
      case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: return 1;
      case VK_PHYSICAL_DEVICE_TYPE_CPU: return 3;
      default: return 2;
    }
  });
  return devices;
}

kit::DeviceDescription Instance::describe(VkPhysicalDevice device) const {
  VkPhysicalDeviceProperties properties;
  vkGetPhysicalDeviceProperties(device, &properties);
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(device, &memory);
  kit::DeviceDescription description{properties.deviceName};
  for (const VkMemoryHeap& heap :
       Span<const VkMemoryHeap>(memory.memoryHeaps, memory.memoryHeapCount)) {
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) == 0) continue;
    description.memory = std::max<std::uint64_t>(description.memory, heap.size);
  }
  return description;
}

}  // namespace backplane::vulkan
