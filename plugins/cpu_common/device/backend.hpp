#pragma once

#include <backplane/kit/backend.hpp>

namespace backplane::cpu {

class Backend final : public kit::Backend {
 public:
  static constexpr unsigned extensions =
      kit::host_memory | kit::memory_control | kit::cancellation | kit::profiling;

  explicit Backend(const bp_host_services& host) : host_(host) {}

  std::vector<kit::DeviceDescription> devices() override;
  std::unique_ptr<kit::Device> open(const bp_device_config& config) override;
  void self_test(std::uint32_t device) override;

 private:
  const bp_host_services& host_;
};

}  // namespace backplane::cpu
