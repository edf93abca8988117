#include "runtime/context.hpp"

namespace backplane::vulkan {
namespace {

constexpr VkPipelineStageFlags shaders = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags all_work = shaders | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags all_writes = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;

void barrier(const Context& vk, VkCommandBuffer commands, VkPipelineStageFlags before,
             VkAccessFlags written, VkPipelineStageFlags after, VkAccessFlags used) {
  const VkMemoryBarrier memory{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, written, used};
  vk.vkCmdPipelineBarrier(commands, before, after, 0, 1, &memory, 0, nullptr, 0, nullptr);
}

}  // namespace

Context::Context(const Instance& instance, VkPhysicalDevice physical)
    : survey(instance, physical), device(create_device(instance, physical, survey)) {
#define BP_VULKAN_FIND(name) \
  vk##name = reinterpret_cast<PFN_vk##name>(instance.vkGetDeviceProcAddr(device, "vk" #name));
  BP_VULKAN_DEVICE_FUNCTIONS(BP_VULKAN_FIND)
#undef BP_VULKAN_FIND
}

Owned<VkCommandPool> Context::make_command_pool(VkCommandPoolCreateFlags flags) const {
  const VkCommandPoolCreateInfo info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, flags,
                                     survey.queue_family};
  return make(vkCreateCommandPool, vkDestroyCommandPool, info, "making a command pool");
}

VkCommandBuffer Context::allocate_commands(VkCommandPool pool) const {
  const VkCommandBufferAllocateInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                         pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  check(vkAllocateCommandBuffers(device, &info, &commands), "making a command buffer");
  return commands;
}

void Context::begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage) const {
  const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr, usage,
                                      nullptr};
  check(vkBeginCommandBuffer(commands, &info), "recording commands");
}

void Context::shader_barrier(VkCommandBuffer commands) const {
  barrier(*this, commands, shaders, VK_ACCESS_SHADER_WRITE_BIT, shaders,
          VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

void Context::full_barrier(VkCommandBuffer commands) const {
  barrier(*this, commands, all_work, all_writes, all_work,
          all_writes | VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT |
              VK_ACCESS_TRANSFER_READ_BIT);
}

void Context::host_barrier(VkCommandBuffer commands) const {
  barrier(*this, commands, all_work, all_writes, VK_PIPELINE_STAGE_HOST_BIT,
          VK_ACCESS_HOST_READ_BIT);
}

}  // namespace backplane::vulkan
