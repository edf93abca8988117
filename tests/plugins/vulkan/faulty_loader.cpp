// The loader that REAL_VULKAN names, with one of its functions failing while VULKAN_FAULT names it.
// At exit it says how often some were called.
#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

int dispatches = 0, devices = 0;

[[gnu::destructor]] void report() {
  std::printf("dispatches %d, open devices %d\n", dispatches, devices);
}

bool fails(std::string_view function) {
  const char* fault = std::getenv("VULKAN_FAULT");
  return fault != nullptr && function == fault;
}

/// Puts the lambda in the function's place. It gets the real one as `real`.
#define WRAP(function, ...)                                                                \
  if (name == std::string_view(#function)) {                                               \
    static PFN_##function real;                                                            \
    real = reinterpret_cast<PFN_##function>(found);                                        \
    return reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_##function>(__VA_ARGS__)); \
  }

PFN_vkVoidFunction wrapped(const char* name, PFN_vkVoidFunction found) {
  WRAP(vkGetDeviceProcAddr,
       [](VkDevice device, const char* own) { return wrapped(own, real(device, own)); })
  WRAP(vkCreateDevice, [](auto... arguments) { return ++devices, real(arguments...); })
  WRAP(vkDestroyDevice, [](auto... arguments) { return --devices, real(arguments...); })
  WRAP(vkCmdDispatch, [](auto... arguments) { return ++dispatches, real(arguments...); })
  WRAP(vkQueueSubmit, [](auto... arguments) {
    return fails("vkQueueSubmit") ? VK_ERROR_DEVICE_LOST : real(arguments...);
  })
  WRAP(vkWaitSemaphores, [](auto... arguments) {
    const VkResult result = real(arguments...);
    return fails("vkWaitSemaphores") ? VK_ERROR_DEVICE_LOST : result;
  })
  WRAP(vkAllocateMemory, [](auto... arguments) {
    return fails("vkAllocateMemory") ? VK_ERROR_OUT_OF_DEVICE_MEMORY : real(arguments...);
  })
  return found;
}

}  // namespace

extern "C" PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static const auto entry = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      dlsym(dlopen(std::getenv("REAL_VULKAN"), RTLD_NOW), "vkGetInstanceProcAddr"));
  return wrapped(name, entry(instance, name));
}
