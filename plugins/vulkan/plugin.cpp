#include <backplane/kit/plugin_table.hpp>
#include <backplane/kit/self_test.hpp>

#include "runtime/device.hpp"

namespace backplane::vulkan {
namespace {

class Backend final : public kit::Backend {
 public:
  static constexpr unsigned extensions = kit::events | kit::memory_control | kit::profiling;

  explicit Backend(const bp_host_services& host) : host_(host) {}

  std::vector<kit::DeviceDescription> devices() override {
    std::vector<kit::DeviceDescription> found(physical_.size());
    std::ranges::transform(physical_, found.begin(),
                           [&](VkPhysicalDevice each) { return instance_.describe(each); });
    return found;
  }

  std::unique_ptr<kit::Device> open(const bp_device_config& config) override {
    if (config.index >= physical_.size()) fail(BP_NO_DEVICE, "Vulkan has no device ", config.index);
    return std::make_unique<Device>(instance_, physical_[config.index], host_, config);
  }

  void self_test(std::uint32_t device) override {
    const auto opened = open({sizeof(bp_device_config), device, 0, 0, nullptr});
    kit::self_test(*opened, {BP_F32});
    // Every `doctor` on a desktop tries lavapipe, which takes seconds to compile these.
    if (!static_cast<Device&>(*opened).context.survey.gpu.is_software)
      kit::self_test(*opened, {BP_F16});
  }

 private:
  const bp_host_services& host_;
  const Instance instance_;
  const std::vector<VkPhysicalDevice> physical_ = instance_.physical_devices();
};

}  // namespace
}  // namespace backplane::vulkan

// The core checks these in its helper, before the plugin is loaded.
#undef BP_PLUGIN_EXTRA
#define BP_PLUGIN_EXTRA                                                            \
  ",\"build\":{" BP_VULKAN_BUILD                                                   \
  "},\"vulkan\":{\"api\":\"1.2\",\"features\":["                                   \
  "\"shaderInt64\",\"storageBuffer8BitAccess\",\"storageBuffer16BitAccess\","      \
  "\"uniformBufferStandardLayout\",\"timelineSemaphore\",\"bufferDeviceAddress\"," \
  "\"shaderSignedZeroInfNanPreserveFloat32\",\"subgroupShuffle\",\"workgroupsOf256\"]}"

BP_DEFINE_PLUGIN { return backplane::kit::plugin_table<backplane::vulkan::Backend>(); }
