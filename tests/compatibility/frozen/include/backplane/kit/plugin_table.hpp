// Turns the classes of backend.hpp into the C tables, with every exception caught.
#pragma once

#include <backplane/plugin.h>

#include <backplane/kit/backend.hpp>
#include <cstring>

namespace backplane::kit {
namespace detail {

inline Backend* from_c(bp_plugin* plugin) { return reinterpret_cast<Backend*>(plugin); }
inline Device* from_c(bp_plugin_device* device) { return reinterpret_cast<Device*>(device); }
inline Queue* from_c(bp_plugin_queue* queue) { return reinterpret_cast<Queue*>(queue); }
inline Buffer* from_c(bp_plugin_buffer* buffer) { return reinterpret_cast<Buffer*>(buffer); }
inline Plan* from_c(bp_plugin_plan* plan) { return reinterpret_cast<Plan*>(plan); }
inline Constant* from_c(bp_plugin_constant* constant) {
  return reinterpret_cast<Constant*>(constant);
}

template <class Body>
bp_status guarded(bp_error* error, Body&& body) noexcept {
  return capture_status(body,
                        [error](const char* text) { copy_text(text, error->text, sizeof *error); });
}

/// Hands the object that `make` returns over to the core.
template <class Handle, class Make>
bp_status create(Handle** handle, bp_error* error, Make&& make) noexcept {
  return guarded(error, [&] {
    decltype(from_c(*handle)) object = make().release();
    *handle = reinterpret_cast<Handle*>(object);
  });
}

template <class Handle>
void destroy(Handle* handle) {
  delete from_c(handle);
}

template <class Handle>
void destroy_on(bp_plugin_device* /*device*/, Handle* handle) {
  destroy(handle);
}

template <class T>
T& item(T* first, std::uint32_t stride, std::uint32_t index) {
  return *reinterpret_cast<T*>(reinterpret_cast<char*>(first) + std::size_t{stride} * index);
}

template <class B>
bp_status start(const bp_host_services* host, bp_plugin** plugin, bp_error* error) {
  return create(plugin, error, [&] { return std::make_unique<B>(*host); });
}

inline bp_status self_test(bp_plugin* plugin, std::uint32_t device, bp_error* error) {
  return guarded(error, [&] { from_c(plugin)->self_test(device); });
}

inline bp_status list_devices(bp_plugin* plugin, bp_device_description* devices,
                              std::uint32_t stride, std::uint32_t capacity, std::uint32_t* count,
                              bp_error* error) {
  return guarded(error, [&] {
    const std::vector<DeviceDescription> found = from_c(plugin)->devices();
    *count = static_cast<std::uint32_t>(found.size());
    for (std::uint32_t i = 0; i < *count && i < capacity; ++i) {
      bp_device_description& device = item(devices, stride, i);
      device.traits = found[i].traits;
      device.memory = found[i].memory;
      copy_text(found[i].name, device.name, sizeof device.name);
    }
  });
}

inline bp_status open_device(bp_plugin* plugin, const bp_device_config* config,
                             bp_plugin_device** device, bp_error* error) {
  return create(device, error, [&] { return from_c(plugin)->open(*config); });
}

inline bp_status open_queue(bp_plugin_device* device, bp_plugin_queue** queue, bp_error* error) {
  return create(queue, error, [&] { return from_c(device)->open_queue(); });
}

inline bp_status wait(bp_plugin_queue* queue, bp_ticket ticket, std::uint64_t timeout_ns,
                      bp_error* error) {
  bool passed = true;
  const bp_status status =
      guarded(error, [&] { passed = from_c(queue)->wait(ticket, timeout_ns); });
  return passed ? status : BP_TIMEOUT;
}

template <std::unique_ptr<Buffer> (Device::*method)(std::uint64_t)>
bp_status allocate(bp_plugin_device* device, std::uint64_t bytes, bp_plugin_buffer** buffer,
                   bp_error* error) {
  return create(buffer, error, [&] { return (from_c(device)->*method)(bytes); });
}

inline bp_status copy(bp_plugin_queue* queue, const bp_copy* request, bp_ticket* ticket,
                      bp_error* error) {
  return guarded(error, [&] { *ticket = from_c(queue)->copy(*request); });
}

inline bp_status create_constant(bp_plugin_device* device, const bp_tensor_type* type,
                                 const void* data, bp_plugin_constant** constant, bp_error* error) {
  return create(constant, error,
                [&] { return from_c(device)->create_constant(TensorType::from(*type), data); });
}

inline bp_status supports(bp_plugin_device* device, const bp_graph* graph, bp_verdict* verdicts,
                          std::uint32_t stride, bp_error* error) {
  return guarded(error, [&] {
    for (const NodeView node : GraphView(*graph)) {
      const std::string reason = from_c(device)->decline(GraphView(*graph), node);
      bp_verdict& verdict = item(verdicts, stride, node.index());
      verdict.accepted = reason.empty() ? 1 : 0;
      copy_text(reason, verdict.reason, sizeof verdict.reason);
    }
  });
}

inline bp_status prepare(bp_plugin_queue* queue, const bp_graph* graph,
                         bp_plugin_constant* const* constants, bp_plugin_plan** plan,
                         bp_error* error) {
  return create(plan, error, [&] {
    std::vector<Constant*> objects(graph->constants.count);
    for (std::size_t i = 0; i < objects.size(); ++i) objects[i] = from_c(constants[i]);
    return from_c(queue)->prepare(GraphView(*graph), objects);
  });
}

inline bp_status run(bp_plugin_plan* plan, const bp_plugin_binding* inputs,
                     const bp_plugin_binding* outputs, bp_ticket* ticket, bp_error* error) {
  return guarded(error, [&] { *ticket = from_c(plan)->run(inputs, outputs); });
}

template <std::unique_ptr<Buffer> (Device::*method)(void*, std::uint64_t)>
bp_status wrap(bp_plugin_device* device, void* address, std::uint64_t bytes,
               bp_plugin_buffer** buffer, bp_error* error) {
  return create(buffer, error, [&] { return (from_c(device)->*method)(address, bytes); });
}

inline void* address(bp_plugin_device* /*device*/, bp_plugin_buffer* buffer) {
  return from_c(buffer)->address();
}

inline bp_status open_queue_on(bp_plugin_device* device, void* stream, bp_plugin_queue** queue,
                               bp_error* error) {
  return create(queue, error, [&] { return from_c(device)->open_queue_on(stream); });
}

template <void (Queue::*method)(void*)>
bp_status order(bp_plugin_queue* queue, void* stream, bp_error* error) {
  return guarded(error, [&] { (from_c(queue)->*method)(stream); });
}

inline bp_status wait_for(bp_plugin_queue* queue, bp_plugin_queue* other, bp_ticket ticket,
                          bp_error* error) {
  return guarded(error, [&] { from_c(queue)->wait_for(*from_c(other), ticket); });
}

inline bp_status stats(bp_plugin_device* device, bp_memory_stats* result, bp_error* error) {
  return guarded(error, [&] {
    bp_memory_stats found = from_c(device)->memory_stats();
    found.size = std::min<std::uint32_t>(result->size, sizeof found);
    std::memcpy(result, &found, found.size);
  });
}

inline bp_status trim(bp_plugin_queue* queue, bp_error* error) {
  return guarded(error, [&] { from_c(queue)->trim(); });
}

inline std::uint64_t plan_scratch(bp_plugin_plan* plan) { return from_c(plan)->scratch_bytes(); }

inline void cancel(bp_plugin_queue* queue) { from_c(queue)->cancel(); }

inline bp_status profile(bp_plugin_plan* plan, const bp_plugin_binding* inputs,
                         const bp_plugin_binding* outputs, bp_profile_callback report, void* user,
                         bp_error* error) {
  return guarded(error, [&] { from_c(plan)->profile(inputs, outputs, report, user); });
}

template <unsigned offered>
const void* find_extension(bp_plugin* /*plugin*/, const char* name) {
  static constexpr bp_host_memory_extension host{sizeof host, allocate<&Device::allocate_host>,
                                                 wrap<&Device::wrap_host>, address};
  static constexpr bp_device_memory_extension device{sizeof device, wrap<&Device::wrap_device>,
                                                     address};
  static constexpr bp_streams_extension stream{sizeof stream, open_queue_on, order<&Queue::follow>,
                                               order<&Queue::lead>};
  static constexpr bp_events_extension event{sizeof event, wait_for};
  static constexpr bp_memory_control_extension memory{sizeof memory, stats, trim, plan_scratch};
  static constexpr bp_cancel_extension canceller{sizeof canceller, cancel};
  static constexpr bp_profile_extension profiler{sizeof profiler, profile};

  const auto asked = [name](Extension bit, const char* known) {
    return (offered & bit) != 0 && std::strcmp(name, known) == 0;
  };
  if (asked(host_memory, BP_EXTENSION_HOST_MEMORY)) return &host;
  if (asked(device_memory, BP_EXTENSION_DEVICE_MEMORY)) return &device;
  if (asked(streams, BP_EXTENSION_STREAMS)) return &stream;
  if (asked(events, BP_EXTENSION_EVENTS)) return &event;
  if (asked(memory_control, BP_EXTENSION_MEMORY_CONTROL)) return &memory;
  if (asked(cancellation, BP_EXTENSION_CANCEL)) return &canceller;
  if (asked(profiling, BP_EXTENSION_PROFILE)) return &profiler;
  return nullptr;
}

}  // namespace detail

/// The table of a plugin whose Backend is B.
template <class B>
const bp_plugin_table* plugin_table() {
  static constexpr bp_plugin_table table{BP_PLUGIN_TABLE_HEAD,
                                         detail::start<B>,
                                         detail::destroy<bp_plugin>,
                                         detail::self_test,
                                         detail::list_devices,
                                         detail::open_device,
                                         detail::destroy<bp_plugin_device>,
                                         detail::open_queue,
                                         detail::destroy<bp_plugin_queue>,
                                         detail::wait,
                                         detail::allocate<&Device::allocate>,
                                         detail::destroy_on<bp_plugin_buffer>,
                                         detail::copy,
                                         detail::create_constant,
                                         detail::destroy_on<bp_plugin_constant>,
                                         detail::supports,
                                         detail::prepare,
                                         detail::run,
                                         detail::destroy<bp_plugin_plan>,
                                         detail::find_extension<B::extensions>};
  return &table;
}

}  // namespace backplane::kit
