// The host's stand-ins for a worker's objects. Each method keeps the contract of the plugin
// function of its name, and reports failure by throwing.
#pragma once

#include <memory>

#include "isolation/shared_heap.hpp"

namespace backplane::core::isolation {

/// Owns one of the worker's objects.
template <Operation release>
class Held {
 public:
  Held() = default;
  /// Makes the call that creates the object.
  Held(Link& link, const Request& request) : link_(&link), remote_(link.call(request)) {}
  Held& operator=(Held&& other) noexcept {
    std::swap(link_, other.link_);
    std::swap(remote_, other.remote_);
    return *this;
  }
  ~Held() {
    if (link_ != nullptr) link_->tell({release, {remote_}});
  }

  explicit operator bool() const { return link_ != nullptr; }
  Remote get() const { return remote_; }

 private:
  Link* link_ = nullptr;
  Remote remote_ = 0;
};

struct RemoteBuffer {
  Block memory;
  /// Null for a GPU's own memory.
  std::byte* host_address = nullptr;
  /// An untouched buffer of the same size, so that the plugin counts `memory` against its limit.
  Held<Operation::free> reservation;
  /// Unset for the host's private memory, which the worker cannot reach: calls work on a copy.
  Held<Operation::free> buffer;
};

using RemoteConstant = Held<Operation::release_constant>;

/// A worker process: its plugin and the one device that it opens.
class RemoteDevice {
 public:
  RemoteDevice(const Launch& launch, std::shared_ptr<Services> services, std::uint64_t deadline_ms);

  bool offers(Offer offer) const { return (offers_ & offer) != 0; }
  Link& link() { return link_; }
  SharedHeap& heap() { return heap_; }

  void open(const bp_device_config& config);

  std::unique_ptr<RemoteBuffer> allocate(std::uint64_t bytes);
  std::unique_ptr<RemoteBuffer> allocate_host(std::uint64_t bytes);
  std::unique_ptr<RemoteBuffer> wrap(void* address, std::uint64_t bytes);
  std::unique_ptr<RemoteConstant> create_constant(const bp_tensor_type& type, const void* data);

  void supports(const bp_graph& graph, bp_verdict* verdicts, std::uint32_t stride);
  void stats(bp_memory_stats& stats);

  /// A copy of the graph whose pointers are the worker's.
  Block share(const bp_graph& graph);

 private:
  Link link_;
  SharedHeap heap_;
  std::uint64_t offers_;
  bool host_memory_ = false;  ///< BP_TRAIT_HOST_MEMORY.
};

}  // namespace backplane::core::isolation
