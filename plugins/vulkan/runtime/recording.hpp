#pragma once

#include <array>

#include "lower/schedule.hpp"
#include "runtime/pipelines.hpp"
#include "runtime/timeline.hpp"

namespace backplane::vulkan {

/// Dispatches in command buffers, which are recorded once and replayed. They hold no address of a
/// tensor: those lie with each step's parameters in a buffer, where a new binding changes them.
class Recording : kit::Object {
 public:
  using Addresses = std::array<std::uint64_t, max_operands>;

  /// With `timestamps`, query 0 is written at the start, and query i + 1 when step i is over.
  Recording(const Context& context, Memory& memory, Pipelines& pipelines,
            Span<const Dispatch> dispatches, Span<const std::uint32_t> waves,
            VkQueryPool timestamps = VK_NULL_HANDLE);

  /// Holds for the runs that start after it.
  void bind(std::size_t step, const Addresses& addresses);
  bp_ticket run(Timeline& timeline);

 private:
  void make_descriptor(const Pipelines& pipelines);

  const Context& vk_;
  std::vector<std::uint32_t> offsets_;  ///< Of each step's record.
  std::vector<std::byte> records_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> changed_;  ///< Ranges that the GPU lacks.
  std::unique_ptr<Block> on_device_;
  Owned<VkDescriptorPool> descriptors_;
  VkDescriptorSet set_ = VK_NULL_HANDLE;
  Owned<VkCommandPool> pool_;
  std::vector<VkCommandBuffer> submissions_;
};

}  // namespace backplane::vulkan
