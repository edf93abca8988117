#pragma once

#include <utility>

#include "runtime/survey.hpp"

namespace backplane::vulkan {

/// Owns one of a device's objects.
template <class Handle>
class Owned {
 public:
  using Destroy = void(VKAPI_PTR*)(VkDevice, Handle, const VkAllocationCallbacks*);

  Owned() = default;
  Owned(VkDevice device, Handle handle, Destroy destroy)
      : device_(device), handle_(handle), destroy_(destroy) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(device_, other.device_);
    std::swap(handle_, other.handle_);
    std::swap(destroy_, other.destroy_);
    return *this;
  }
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE) destroy_(device_, handle_, nullptr);
  }

  const Handle& get() const { return handle_; }

 private:
  VkDevice device_ = VK_NULL_HANDLE;
  Handle handle_ = VK_NULL_HANDLE;
  Destroy destroy_ = nullptr;
};

/// A logical device, with its functions.
class Context : public DeviceFunctions, kit::Object {
 public:
  Context(const Instance& instance, VkPhysicalDevice physical);
  ~Context() override { vkDestroyDevice(device, nullptr); }

  template <class Handle, class Info>
  Owned<Handle> make(VkResult(VKAPI_PTR* create)(VkDevice, const Info*,
                                                 const VkAllocationCallbacks*, Handle*),
                     typename Owned<Handle>::Destroy destroy, const Info& info,
                     const char* doing) const {
    Handle handle = VK_NULL_HANDLE;
    check(create(device, &info, nullptr, &handle), doing);
    return {device, handle, destroy};
  }

  Owned<VkCommandPool> make_command_pool(VkCommandPoolCreateFlags flags) const;
  /// It goes with its pool.
  VkCommandBuffer allocate_commands(VkCommandPool pool) const;
  void begin(VkCommandBuffer commands, VkCommandBufferUsageFlags usage) const;

  /// Later shaders wait for earlier ones.
  void shader_barrier(VkCommandBuffer commands) const;
  /// Later shaders and copies wait for earlier ones.
  void full_barrier(VkCommandBuffer commands) const;
  /// The host may read what was written, once the submission is over.
  void host_barrier(VkCommandBuffer commands) const;

  const Survey survey;
  const VkDevice device;
};

}  // namespace backplane::vulkan
