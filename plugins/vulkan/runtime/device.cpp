#include "runtime/device.hpp"

#include "runtime/queue.hpp"

namespace backplane::vulkan {
namespace {

struct Buffer final : kit::Buffer {
  explicit Buffer(std::unique_ptr<Block> memory) : block(std::move(memory)) {}

  std::unique_ptr<Block> block;
};

}  // namespace

Device::Device(const Instance& instance, VkPhysicalDevice physical, const bp_host_services& host,
               const bp_device_config& config)
    : context(instance, physical),
      memory(context, config.memory_limit),
      pipelines(context, host, config.cache_directory),
      timeline(context),
      transfer(context, memory, timeline),
      packer(*this, context.survey.gpu) {
  const Capabilities& gpu = context.survey.gpu;
  const auto [m, n, k] = gpu.matrices;
  const std::string summary =
      concat(context.survey.properties.deviceName, " runs with subgroups of ", gpu.subgroup, ", ",
             gpu.matrices ? concat("cooperative matrices of ", m, 'x', n, 'x', k)
                          : "no cooperative matrices",
             gpu.has_dot_product ? ", " : ", no ", "integer dot products and ",
             gpu.has_float64 ? "" : "no ", "float64");
  host.log(host.context, BP_LOG_INFO, summary.c_str());
}

std::unique_ptr<kit::Queue> Device::open_queue() { return std::make_unique<Queue>(*this); }

std::unique_ptr<kit::Buffer> Device::allocate(std::uint64_t bytes) {
  return std::make_unique<Buffer>(memory.allocate(Memory::Use::buffers, bytes));
}

std::unique_ptr<kit::Constant> Device::create_constant(const TensorType& type, const void* data) {
  return std::make_unique<Constant>(type, data);
}

std::string Device::decline(GraphView graph, NodeView node) {
  return why_not_lowered(context.survey.gpu, graph, node);
}

Location location_of(const bp_plugin_binding& binding) {
  return static_cast<Buffer&>(kit::buffer_of(binding)).block->start() + binding.offset;
}

}  // namespace backplane::vulkan
