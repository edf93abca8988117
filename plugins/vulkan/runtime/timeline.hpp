#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "runtime/memory.hpp"

namespace backplane::vulkan {

/// A device's one Vulkan queue. All work takes its turn there, so a ticket is a value of one
/// timeline semaphore. Any thread may use it.
class Timeline : kit::Object {
 public:
  using Recorder = std::function<void(VkCommandBuffer)>;

  explicit Timeline(const Context& context);
  ~Timeline() override { vk_.vkQueueWaitIdle(queue_); }

  /// Commands that run once. They go to the GPU with the next submission, or when they are waited
  /// for, and `kept` lasts until they are over.
  bp_ticket enqueue(const Recorder& record, std::shared_ptr<Block> kept = nullptr);
  /// Each is a submission of its own.
  bp_ticket submit(Span<const VkCommandBuffer> recorded);
  /// A ticket for work that the host has done itself.
  bp_ticket mark();

  /// False on a timeout.
  bool wait(bp_ticket ticket, std::uint64_t timeout_ns = BP_FOREVER);

 private:
  struct Batch {
    VkCommandBuffer commands;
    bp_ticket ticket = 0;
    std::vector<std::shared_ptr<Block>> kept = {};
  };

  // These need the lock.
  Batch& open_batch();
  void send(VkCommandBuffer recorded, bool signals);
  void retire(bp_ticket reached);

  const Context& vk_;
  VkQueue queue_ = VK_NULL_HANDLE;
  Owned<VkSemaphore> semaphore_;
  Owned<VkCommandPool> pool_;

  std::atomic<bp_ticket> passed_{0};
  std::mutex mutex_;
  bp_ticket issued_ = 0, sent_ = 0;
  std::deque<Batch> batches_;  ///< The oldest first.
  bool is_open_ = false;       ///< Whether the last of them is still being recorded.
  std::vector<VkCommandBuffer> spare_;
  bool is_lost_ = false;
};

}  // namespace backplane::vulkan
