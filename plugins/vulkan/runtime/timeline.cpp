#include "runtime/timeline.hpp"

#include <chrono>

namespace backplane::vulkan {
namespace {

/// Commands that nobody waits for must not pile up.
constexpr bp_ticket max_unsent = 64;
constexpr std::uint64_t max_awake_ns = 3'000'000;

}  // namespace

Timeline::Timeline(const Context& context)
    : vk_(context), pool_(vk_.make_command_pool(VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT)) {
  vk_.vkGetDeviceQueue(vk_.device, vk_.survey.queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                       VK_SEMAPHORE_TYPE_TIMELINE, 0};
  semaphore_ = vk_.make(vk_.vkCreateSemaphore, vk_.vkDestroySemaphore,
                        VkSemaphoreCreateInfo{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0},
                        "making a semaphore");
}

Timeline::Batch& Timeline::open_batch() {
  if (is_open_) return batches_.back();
  if (spare_.empty()) {
    bp_ticket reached = 0;
    check(vk_.vkGetSemaphoreCounterValue(vk_.device, semaphore_.get(), &reached),
          "asking about its work");
    retire(reached);
  }
  if (spare_.empty()) spare_.push_back(vk_.allocate_commands(pool_.get()));
  vk_.begin(spare_.back(), VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
  batches_.push_back({spare_.back()});
  spare_.pop_back();
  is_open_ = true;
  return batches_.back();
}

void Timeline::send(VkCommandBuffer recorded, bool signals) {
  VkCommandBuffer buffers[2];
  auto info = blank<VkSubmitInfo>(VK_STRUCTURE_TYPE_SUBMIT_INFO);
  info.pCommandBuffers = buffers;
  const bool sends_batch = std::exchange(is_open_, false);
  VkResult result = VK_SUCCESS;
  if (sends_batch) {
    Batch& batch = batches_.back();
    batch.ticket = issued_;
    vk_.host_barrier(batch.commands);
    result = vk_.vkEndCommandBuffer(batch.commands);
    buffers[info.commandBufferCount++] = batch.commands;
  }
  if (recorded != VK_NULL_HANDLE) buffers[info.commandBufferCount++] = recorded;
  const VkTimelineSemaphoreSubmitInfo value{
      VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, 0, nullptr, 1, &issued_};
  if (signals) {
    info.pNext = &value;
    info.signalSemaphoreCount = 1;
    info.pSignalSemaphores = &semaphore_.get();
  }
  if (result == VK_SUCCESS) result = vk_.vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE);
  if (result != VK_SUCCESS) {
    // Copies that have their tickets may be lost, and a run may be half done: nothing can go on.
    vk_.vkQueueWaitIdle(queue_);
    is_lost_ = true;
    fail(BP_DEVICE_LOST, "the GPU was lost, or refused work: the Vulkan driver gave error ",
         static_cast<int>(result));
  }
  if (signals) sent_ = issued_;
}

void Timeline::retire(bp_ticket reached) {
  if (reached > passed_) passed_ = reached;
  while (batches_.size() > (is_open_ ? 1U : 0U) && batches_.front().ticket <= reached) {
    spare_.push_back(batches_.front().commands);
    batches_.pop_front();
  }
}

bp_ticket Timeline::enqueue(const Recorder& record, std::shared_ptr<Block> kept) {
  const std::lock_guard lock(mutex_);
  Batch& batch = open_batch();
  if (kept) batch.kept.push_back(std::move(kept));
  vk_.full_barrier(batch.commands);
  record(batch.commands);
  if (++issued_ >= sent_ + max_unsent) send(VK_NULL_HANDLE, true);
  return issued_;
}

bp_ticket Timeline::submit(Span<const VkCommandBuffer> recorded) {
  const std::lock_guard lock(mutex_);
  ++issued_;
  for (const VkCommandBuffer& commands : recorded) send(commands, &commands == &recorded.back());
  return issued_;
}

bp_ticket Timeline::mark() {
  const std::lock_guard lock(mutex_);
  if (passed_ == issued_) passed_ = sent_ = issued_ + 1;
  return ++issued_;
}

bool Timeline::wait(bp_ticket ticket, std::uint64_t timeout_ns) {
  if (ticket <= passed_) return true;
  std::unique_lock lock(mutex_);
  if (is_lost_) fail(BP_DEVICE_LOST, "the GPU was lost earlier");
  if (ticket <= passed_) return true;
  if (ticket > sent_) send(VK_NULL_HANDLE, true);
  lock.unlock();
  // Waking a thread takes as long as several kernels do, so a short wait is spent awake.
  using Clock = std::chrono::steady_clock;
  const std::uint64_t awake_ns =
      vk_.survey.gpu.is_software ? 0 : std::min(timeout_ns, max_awake_ns);
  const Clock::time_point drowsy = Clock::now() + std::chrono::nanoseconds(awake_ns);
  bp_ticket reached = 0;
  while (reached < ticket && Clock::now() < drowsy) {
    check(vk_.vkGetSemaphoreCounterValue(vk_.device, semaphore_.get(), &reached),
          "waiting for its work");
  }
  if (timeout_ns != BP_FOREVER) timeout_ns -= awake_ns;
  const VkSemaphoreWaitInfo info{
      VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &semaphore_.get(), &ticket};
  const VkResult result = vk_.vkWaitSemaphores(vk_.device, &info, timeout_ns);
  if (result == VK_TIMEOUT) return false;
  check(result, "waiting for its work");
  lock.lock();
  retire(ticket);
  return true;
}

}  // namespace backplane::vulkan
