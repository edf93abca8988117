// Vulkan's functions, from the loader that the system has. The plugin links none of them.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <backplane/abi/error.hpp>
#include <vector>

namespace backplane::vulkan {

// clang-format off
#define BP_VULKAN_INSTANCE_FUNCTIONS(F)                                                            \
  F(DestroyInstance) F(EnumeratePhysicalDevices) F(EnumerateDeviceExtensionProperties)             \
  F(GetPhysicalDeviceProperties) F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceFeatures2)     \
  F(GetPhysicalDeviceMemoryProperties) F(GetPhysicalDeviceQueueFamilyProperties) F(CreateDevice)   \
  F(GetDeviceProcAddr)

#define BP_VULKAN_DEVICE_FUNCTIONS(F)                                                              \
  F(DestroyDevice) F(GetDeviceQueue) F(QueueSubmit) F(QueueWaitIdle)                               \
  F(CreateSemaphore) F(DestroySemaphore) F(WaitSemaphores) F(GetSemaphoreCounterValue)             \
  F(CreateBuffer) F(DestroyBuffer) F(GetBufferMemoryRequirements) F(GetBufferDeviceAddress)        \
  F(AllocateMemory) F(FreeMemory) F(BindBufferMemory) F(MapMemory)                                 \
  F(CreateShaderModule) F(DestroyShaderModule) F(CreateComputePipelines) F(DestroyPipeline)        \
  F(CreatePipelineLayout) F(DestroyPipelineLayout)                                                 \
  F(CreatePipelineCache) F(DestroyPipelineCache) F(GetPipelineCacheData)                           \
  F(CreateDescriptorSetLayout) F(DestroyDescriptorSetLayout) F(CreateDescriptorPool)               \
  F(DestroyDescriptorPool) F(AllocateDescriptorSets) F(UpdateDescriptorSets)                       \
  F(CreateQueryPool) F(DestroyQueryPool) F(GetQueryPoolResults)                                    \
  F(CreateCommandPool) F(DestroyCommandPool) F(AllocateCommandBuffers) F(BeginCommandBuffer)       \
  F(EndCommandBuffer) F(CmdPipelineBarrier) F(CmdCopyBuffer) F(CmdUpdateBuffer)                    \
  F(CmdBindPipeline) F(CmdBindDescriptorSets) F(CmdPushConstants) F(CmdDispatch)                   \
  F(CmdResetQueryPool) F(CmdWriteTimestamp)
// clang-format on

#define BP_VULKAN_DECLARE(name) PFN_vk##name vk##name = nullptr;
struct InstanceFunctions {
  PFN_vkGetInstanceProcAddr vkGetInstanceProcAddr = nullptr;
  BP_VULKAN_INSTANCE_FUNCTIONS(BP_VULKAN_DECLARE)
};
struct DeviceFunctions {
  BP_VULKAN_DEVICE_FUNCTIONS(BP_VULKAN_DECLARE)
};
#undef BP_VULKAN_DECLARE

/// Throws the status that fits the result. `doing` is such as "allocating memory".
void check(VkResult result, const char* doing);

/// One of Vulkan's structs, with nothing set but its type.
template <class Struct>
Struct blank(VkStructureType type) {
  Struct made{};
  made.sType = type;
  return made;
}

/// Puts an extension's struct into the chain of another.
template <class Head, class Struct>
void extend(Head& head, Struct& added) {
  added.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &added;
}

/// All that `query(count, items)` lists.
template <class Item, class Query>
std::vector<Item> list_of(Query query, const Item& empty = {}) {
  std::uint32_t count = 0;
  query(&count, nullptr);
  std::vector<Item> items(count, empty);
  if (count > 0) query(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace backplane::vulkan
