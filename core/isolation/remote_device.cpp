#include "isolation/remote_device.hpp"

#include <algorithm>
#include <backplane/abi/tensor_type.hpp>
#include <cstring>

#include "runtime/services.hpp"

namespace backplane::core::isolation {
namespace {

constexpr bp_array bp_graph::*graph_arrays[] = {
    &bp_graph::tensors,  &bp_graph::nodes,     &bp_graph::attributes,
    &bp_graph::operands, &bp_graph::integers,  &bp_graph::reals,
    &bp_graph::inputs,   &bp_graph::constants, &bp_graph::outputs};

std::uint64_t bytes_of(const bp_array& array) { return std::uint64_t{array.count} * array.stride; }

std::uint64_t padded(std::uint64_t bytes) { return (bytes + 7) & ~std::uint64_t{7}; }

template <class T>
T& item(T* first, std::uint32_t stride, std::uint32_t index) {
  return *reinterpret_cast<T*>(reinterpret_cast<char*>(first) + std::size_t{stride} * index);
}

}  // namespace

RemoteDevice::RemoteDevice(const Launch& launch, std::shared_ptr<Services> services,
                           std::uint64_t deadline_ms)
    : link_(launch, services, deadline_ms), heap_(link_) {
  bp_log_level level = BP_LOG_DEBUG;
  while (level != 0 && !services->logs(level)) --level;
  offers_ = link_.call({Operation::start, {services->table().threads, level}});
}

void RemoteDevice::open(const bp_device_config& config) {
  const char* cache = config.cache_directory;
  const std::size_t cache_bytes = cache != nullptr ? std::strlen(cache) + 1 : 0;
  const Block block = heap_.allocate(sizeof config + cache_bytes);
  bp_device_config& shared = *block.as<bp_device_config>() = config;
  if (cache != nullptr) {
    std::memcpy(block.local + sizeof config, cache, cache_bytes);
    shared.cache_directory = reinterpret_cast<const char*>(block.remote + sizeof config);
  }
  host_memory_ = (link_.call({Operation::open_device, {block.remote}}) & BP_TRAIT_HOST_MEMORY) != 0;
  link_.begin_serving(!host_memory_);
}

std::unique_ptr<RemoteBuffer> RemoteDevice::allocate(std::uint64_t bytes) {
  if (host_memory_) return allocate_host(bytes);
  auto buffer = std::make_unique<RemoteBuffer>();
  buffer->buffer = {link_, {Operation::allocate, {bytes}}};
  return buffer;
}

std::unique_ptr<RemoteBuffer> RemoteDevice::allocate_host(std::uint64_t bytes) {
  auto buffer = std::make_unique<RemoteBuffer>();
  if (host_memory_) buffer->reservation = {link_, {Operation::allocate, {bytes}}};
  // A driver pins whole pages, and none of them twice.
  buffer->memory = heap_.allocate(host_memory_ ? bytes : std::max(bytes, SharedHeap::page));
  buffer->host_address = buffer->memory.local;
  buffer->buffer = {link_, {Operation::wrap, {buffer->memory.remote, bytes}}};
  return buffer;
}

std::unique_ptr<RemoteBuffer> RemoteDevice::wrap(void* address, std::uint64_t bytes) {
  link_.check();
  auto buffer = std::make_unique<RemoteBuffer>();
  buffer->host_address = static_cast<std::byte*>(address);
  // Memory that this device has lent out needs no copy.
  if (const Remote remote = host_memory_ ? heap_.find(address, bytes) : 0) {
    buffer->buffer = {link_, {Operation::wrap, {remote, bytes}}};
  }
  return buffer;
}

std::unique_ptr<RemoteConstant> RemoteDevice::create_constant(const bp_tensor_type& type,
                                                              const void* data) {
  const std::size_t bytes = TensorType::from(type).bytes();
  const Block shared_type = heap_.allocate(sizeof type);
  const Block shared_data = heap_.allocate(bytes);
  *shared_type.as<bp_tensor_type>() = type;
  std::memcpy(shared_data.local, data, bytes);
  return std::make_unique<RemoteConstant>(
      link_, Request{Operation::create_constant, {shared_type.remote, shared_data.remote}});
}

Block RemoteDevice::share(const bp_graph& graph) {
  std::uint64_t bytes = sizeof graph;
  for (const auto member : graph_arrays) bytes += padded(bytes_of(graph.*member));
  Block block = heap_.allocate(bytes);

  bp_graph shared = graph;
  SharedAddress next = block + sizeof graph;
  for (const auto member : graph_arrays) {
    const bp_array& array = graph.*member;
    if (array.count != 0) std::memcpy(next.local, array.data, bytes_of(array));
    (shared.*member).data = reinterpret_cast<const void*>(next.remote);
    next = next + padded(bytes_of(array));
  }
  *block.as<bp_graph>() = shared;
  return block;
}

void RemoteDevice::supports(const bp_graph& graph, bp_verdict* verdicts, std::uint32_t stride) {
  const std::size_t bytes = graph.nodes.count * sizeof *verdicts;
  const Block shared_graph = share(graph);
  const Block answers = heap_.allocate(bytes);
  std::memset(answers.local, 0, bytes);
  link_.call({Operation::supports, {shared_graph.remote, answers.remote}});
  for (std::uint32_t i = 0; i < graph.nodes.count; ++i) {
    const bp_verdict& answer = answers.as<bp_verdict>()[i];
    bp_verdict& verdict = item(verdicts, stride, i);
    verdict.accepted = answer.accepted != 0 ? 1 : 0;
    take_text(answer.reason, verdict.reason);
  }
}

void RemoteDevice::stats(bp_memory_stats& stats) {
  const Block block = heap_.allocate(sizeof stats);
  *block.as<bp_memory_stats>() = {sizeof stats, 0, 0, 0, 0, 0, 0};
  link_.call({Operation::stats, {block.remote}});
  const auto size = std::min<std::uint32_t>(stats.size, sizeof stats);
  std::memcpy(&stats, block.local, size);
  stats.size = size;
}

}  // namespace backplane::core::isolation
