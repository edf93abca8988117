#pragma once

#include "runtime/constant.hpp"
#include "runtime/pipelines.hpp"
#include "runtime/transfer.hpp"

namespace backplane::vulkan {

class Device final : public kit::Device {
 public:
  Device(const Instance& instance, VkPhysicalDevice physical, const bp_host_services& host,
         const bp_device_config& config);

  std::unique_ptr<kit::Queue> open_queue() override;
  std::unique_ptr<kit::Buffer> allocate(std::uint64_t bytes) override;
  std::unique_ptr<kit::Constant> create_constant(const TensorType& type, const void* data) override;
  std::string decline(GraphView graph, NodeView node) override;
  bp_memory_stats memory_stats() override { return memory.ledger.stats(); }

  // The timeline is destroyed before what its work uses, and waits for that work.
  const Context context;
  Memory memory;
  Pipelines pipelines;
  Timeline timeline;
  Transfer transfer;
  Packer packer;
};

Location location_of(const bp_plugin_binding& binding);

}  // namespace backplane::vulkan
