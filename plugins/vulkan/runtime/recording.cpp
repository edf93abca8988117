#include "runtime/recording.hpp"

namespace backplane::vulkan {

Recording::Recording(const Context& context, Memory& memory, Pipelines& pipelines,
                     Span<const Dispatch> dispatches, Span<const std::uint32_t> waves,
                     VkQueryPool timestamps)
    : vk_(context), pool_(vk_.make_command_pool(0)) {
  const auto alignment = static_cast<std::int64_t>(
      std::max<VkDeviceSize>(vk_.survey.properties.limits.minUniformBufferOffsetAlignment, 16));
  for (const Dispatch& dispatch : dispatches) {
    offsets_.push_back(static_cast<std::uint32_t>(records_.size()));
    records_.resize(records_.size() + sizeof(Addresses));
    records_.insert(records_.end(), dispatch.parameters.begin(), dispatch.parameters.end());
    records_.resize(static_cast<std::size_t>(round_up(std::ssize(records_), alignment)));
  }
  changed_.emplace_back(0, records_.size());
  on_device_ = memory.device.allocate(records_.size() + max_step_bytes);
  make_descriptor(pipelines);

  const std::vector<VkPipeline> shaders = pipelines.get(dispatches);
  for (const Submission& submission : schedule(vk_.survey.gpu, dispatches, waves)) {
    VkCommandBuffer commands = vk_.allocate_commands(pool_.get());
    vk_.begin(commands, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
    vk_.full_barrier(commands);
    if (timestamps != VK_NULL_HANDLE && submissions_.empty()) {
      vk_.vkCmdResetQueryPool(commands, timestamps, 0,
                              static_cast<std::uint32_t>(dispatches.size() + 1));
      vk_.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, 0);
    }
    VkPipeline bound = VK_NULL_HANDLE;
    std::int32_t pushed = -1;
    for (const auto& [step, first_group, groups, waits] : submission) {
      if (waits && bound != VK_NULL_HANDLE) vk_.shader_barrier(commands);
      if (bound != shaders[step])
        vk_.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, bound = shaders[step]);
      vk_.vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipelines.layout(), 0,
                                  1, &set_, 1, &offsets_[step]);
      if (pushed != first_group) {
        pushed = static_cast<std::int32_t>(first_group);
        vk_.vkCmdPushConstants(commands, pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                               sizeof pushed, &pushed);
      }
      vk_.vkCmdDispatch(commands, static_cast<std::uint32_t>(groups), 1, 1);
      if (timestamps != VK_NULL_HANDLE && first_group + groups == dispatches[step].groups) {
        vk_.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps,
                                step + 1);
      }
    }
    if (on_device_->start().mapped != nullptr) vk_.host_barrier(commands);
    check(vk_.vkEndCommandBuffer(commands), "recording commands");
    submissions_.push_back(commands);
  }
}

void Recording::make_descriptor(const Pipelines& pipelines) {
  constexpr const char* doing = "making a descriptor set";
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC, 1};
  descriptors_ = vk_.make(vk_.vkCreateDescriptorPool, vk_.vkDestroyDescriptorPool,
                          VkDescriptorPoolCreateInfo{VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                     nullptr, 0, 1, 1, &size},
                          doing);
  const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                         descriptors_.get(), 1, &pipelines.set_layout()};
  check(vk_.vkAllocateDescriptorSets(vk_.device, &info, &set_), doing);
  const VkDescriptorBufferInfo buffer{on_device_->start().buffer, on_device_->start().offset,
                                      max_step_bytes};
  const VkWriteDescriptorSet write{VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   nullptr,
                                   set_,
                                   0,
                                   0,
                                   1,
                                   size.type,
                                   nullptr,
                                   &buffer,
                                   nullptr};
  vk_.vkUpdateDescriptorSets(vk_.device, 1, &write, 0, nullptr);
}

void Recording::bind(std::size_t step, const Addresses& addresses) {
  const std::uint32_t begin = offsets_[step], end = begin + sizeof addresses;
  if (std::memcmp(&records_[begin], addresses.data(), sizeof addresses) == 0) return;
  // Sending the bytes between two near changes costs less than another command.
  constexpr std::uint32_t max_gap = 8 << 10;
  if (changed_.empty() || begin > changed_.back().second + max_gap ||
      begin < changed_.back().first) {
    changed_.emplace_back(begin, end);
  }
  changed_.back().second = std::max(changed_.back().second, end);
  std::memcpy(&records_[begin], addresses.data(), sizeof addresses);
}

bp_ticket Recording::run(Timeline& timeline) {
  const auto update = [&](VkCommandBuffer commands) {
    constexpr std::uint32_t max_update = 65536;
    const Location& start = on_device_->start();
    for (const auto& [begin, end] : changed_) {
      for (std::uint32_t first = begin; first < end; first += max_update) {
        vk_.vkCmdUpdateBuffer(commands, start.buffer, start.offset + first,
                              std::min(max_update, end - first), &records_[first]);
      }
    }
  };
  if (!changed_.empty()) timeline.enqueue(update);
  changed_.clear();
  return timeline.submit(submissions_);
}

}  // namespace backplane::vulkan
