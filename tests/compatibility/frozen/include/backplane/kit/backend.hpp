// The plugin ABI as C++ classes. Derive from them and write
//
//   BP_DEFINE_PLUGIN { return backplane::kit::plugin_table<MyBackend>(); }
//
// (see plugin_table.hpp). Methods report failure by throwing, and the contracts in abi/table.h and
// abi/extensions.h apply to them.
#pragma once

#include <backplane/abi/extensions.h>

#include <backplane/abi/graph_view.hpp>
#include <memory>
#include <string>
#include <vector>

namespace backplane::kit {

/// The optional tables, as bits for a backend's `extensions` constant.
enum Extension : unsigned {
  host_memory = 1U << 0,
  device_memory = 1U << 1,
  streams = 1U << 2,
  events = 1U << 3,
  memory_control = 1U << 4,
  cancellation = 1U << 5,
  profiling = 1U << 6,
};

/// The base of every object that the core holds a pointer to.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;

 protected:
  [[noreturn]] static void missing(const char* method) {
    fail(BP_UNSUPPORTED, "the plugin offers an extension but does not implement ", method);
  }
};

class Buffer : public Object {
 public:
  /// Where the memory starts, in the host's or the device's address space.
  std::byte* address() const { return address_; }

 protected:
  void set_address(void* address) { address_ = static_cast<std::byte*>(address); }

 private:
  std::byte* address_ = nullptr;
};

class Constant : public Object {};

inline Buffer& buffer_of(const bp_plugin_binding& binding) {
  return *reinterpret_cast<Buffer*>(binding.buffer);
}
inline std::byte* address_of(const bp_plugin_binding& binding) {
  return buffer_of(binding).address() + binding.offset;
}
/// The two ends of a copy, whether they are buffers or host memory.
inline void* target_of(const bp_copy& copy) {
  return copy.target.buffer != nullptr ? address_of(copy.target) : copy.host_target;
}
inline const void* source_of(const bp_copy& copy) {
  return copy.source.buffer != nullptr ? address_of(copy.source) : copy.host_source;
}

class Plan : public Object {
 public:
  virtual bp_ticket run(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) = 0;

  /// With memory_control.
  virtual std::uint64_t scratch_bytes() const noexcept { return 0; }
  /// With profiling.
  virtual void profile(const bp_plugin_binding* /*inputs*/, const bp_plugin_binding* /*outputs*/,
                       bp_profile_callback /*report*/, void* /*user*/) {
    missing("Plan::profile");
  }
};

class Queue : public Object {
 public:
  virtual std::unique_ptr<Plan> prepare(GraphView graph, Span<Constant* const> constants) = 0;
  virtual bp_ticket copy(const bp_copy& copy) = 0;
  /// False on a timeout. A queue that does its work before run and copy return can leave this be.
  virtual bool wait(bp_ticket /*ticket*/, std::uint64_t /*timeout_ns*/) { return true; }

  /// With streams.
  virtual void follow(void* /*stream*/) { missing("Queue::follow"); }
  virtual void lead(void* /*stream*/) { missing("Queue::lead"); }
  /// With events.
  virtual void wait_for(Queue& /*other*/, bp_ticket /*ticket*/) { missing("Queue::wait_for"); }
  /// With memory_control.
  virtual void trim() {}
  /// With cancellation.
  virtual void cancel() noexcept {}
};

class Device : public Object {
 public:
  virtual std::unique_ptr<Queue> open_queue() = 0;
  virtual std::unique_ptr<Buffer> allocate(std::uint64_t bytes) = 0;
  virtual std::unique_ptr<Constant> create_constant(const TensorType& type, const void* data) = 0;
  /// Why the device cannot run the node; empty if it can.
  virtual std::string decline(GraphView graph, NodeView node) = 0;

  /// With host_memory.
  virtual std::unique_ptr<Buffer> allocate_host(std::uint64_t /*bytes*/) {
    missing("Device::allocate_host");
  }
  virtual std::unique_ptr<Buffer> wrap_host(void* /*address*/, std::uint64_t /*bytes*/) {
    missing("Device::wrap_host");
  }
  /// With device_memory.
  virtual std::unique_ptr<Buffer> wrap_device(void* /*address*/, std::uint64_t /*bytes*/) {
    missing("Device::wrap_device");
  }
  /// With streams.
  virtual std::unique_ptr<Queue> open_queue_on(void* /*stream*/) {
    missing("Device::open_queue_on");
  }
  /// With memory_control.
  virtual bp_memory_stats memory_stats() { missing("Device::memory_stats"); }
};

struct DeviceDescription {
  std::string name;
  std::uint32_t traits = 0;
  std::uint64_t memory = 0;
};

/// One started plugin. The derived class is constructed from a `const bp_host_services&`.
class Backend : public Object {
 public:
  /// Hide this with the Extension bits that the backend implements.
  static constexpr unsigned extensions = 0;

  virtual std::vector<DeviceDescription> devices() = 0;
  virtual std::unique_ptr<Device> open(const bp_device_config& config) = 0;
  virtual void self_test(std::uint32_t device) = 0;
};

}  // namespace backplane::kit
