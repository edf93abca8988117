// Makes a whole plugin of a table of kernels that work on host memory:
//
//   constexpr backplane::kit::Kernel kernels[] = {{BP_OP_RELU, BP_F32, relu}};
//   BP_DEFINE_PLUGIN { return backplane::kit::kernel_plugin<kernels>(); }
//
// The plugin has one device. The kit supplies its buffers, constants, plans and self-test, memory
// planning and limits, profiling and cancellation. To fuse nodes, pack weights or drive another
// processor, derive from the classes of backend.hpp instead.
#pragma once

#include <backplane/kit/kernel_plan.hpp>
#include <backplane/kit/plugin_table.hpp>
#include <backplane/kit/self_test.hpp>
#include <iterator>

namespace backplane::kit {
namespace detail {

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(HostBlock block) : block_(std::move(block)) { set_address(block_.data()); }
  explicit HostBuffer(void* borrowed) { set_address(borrowed); }

 private:
  HostBlock block_;
};

class KernelDevice final : public Device {
 public:
  KernelDevice(const bp_host_services& host, Span<const Kernel> kernels, std::uint64_t limit)
      : context_{host, kernels, Ledger(limit)} {}

  std::unique_ptr<Queue> open_queue() override { return std::make_unique<KernelQueue>(context_); }

  std::unique_ptr<Buffer> allocate(std::uint64_t bytes) override {
    return std::make_unique<HostBuffer>(HostBlock(context_.ledger, Ledger::Use::buffers, bytes));
  }
  std::unique_ptr<Buffer> allocate_host(std::uint64_t bytes) override { return allocate(bytes); }
  std::unique_ptr<Buffer> wrap_host(void* memory, std::uint64_t /*bytes*/) override {
    return std::make_unique<HostBuffer>(memory);
  }

  std::unique_ptr<Constant> create_constant(const TensorType& type, const void* data) override {
    auto constant = std::make_unique<HostConstant>();
    constant->block = {context_.ledger, Ledger::Use::constants, type.bytes()};
    std::memcpy(constant->block.data(), data, type.bytes());
    return constant;
  }

  std::string decline(GraphView /*graph*/, NodeView node) override {
    const KernelChoice choice = choose_kernel(context_.kernels, node);
    return choice.kernel != nullptr ? "" : choice.reason;
  }

  bp_memory_stats memory_stats() override { return context_.ledger.stats(); }

 private:
  KernelContext context_;
};

template <const auto& kernels>
class KernelBackend final : public Backend {
 public:
  static constexpr unsigned extensions = host_memory | memory_control | cancellation | profiling;

  explicit KernelBackend(const bp_host_services& host) : host_(host) {}

  std::vector<DeviceDescription> devices() override {
    return {{BP_PLUGIN_NAME, BP_TRAIT_HOST_MEMORY | BP_TRAIT_SURVIVES_FORK}};
  }
  std::unique_ptr<Device> open(const bp_device_config& config) override {
    return std::make_unique<KernelDevice>(host_, table(), config.memory_limit);
  }
  void self_test(std::uint32_t /*device*/) override {
    KernelDevice device(host_, table(), 0);
    kit::self_test(device, {BP_F32, BP_F64, BP_F16, BP_BF16, BP_I8, BP_U8, BP_I32, BP_I64});
  }

 private:
  static Span<const Kernel> table() { return {std::data(kernels), std::size(kernels)}; }

  const bp_host_services& host_;
};

}  // namespace detail

/// `kernels` is an array of Kernel at namespace scope.
template <const auto& kernels>
const bp_plugin_table* kernel_plugin() {
  return plugin_table<detail::KernelBackend<kernels>>();
}

}  // namespace backplane::kit
