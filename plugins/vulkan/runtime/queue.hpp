#pragma once

#include "runtime/device.hpp"

namespace backplane::vulkan {

/// Its work takes turns with that of the device's other queues. Its plans share its scratch memory.
class Queue final : public kit::Queue {
 public:
  explicit Queue(Device& owner) : device(owner) {}

  std::unique_ptr<kit::Plan> prepare(GraphView graph,
                                     Span<kit::Constant* const> constants) override;
  bp_ticket copy(const bp_copy& copy) override;
  bool wait(bp_ticket ticket, std::uint64_t timeout_ns) override {
    return device.timeline.wait(ticket, timeout_ns);
  }
  void wait_for(kit::Queue& /*other*/, bp_ticket ticket) override { note(ticket); }
  void trim() override;

  /// It moves when it grows.
  Location scratch(std::uint64_t bytes);
  /// Says that later work must follow that ticket, and gives it back.
  bp_ticket note(bp_ticket ticket);

  Device& device;

 private:
  void release_scratch();

  std::unique_ptr<Block> scratch_;
  bp_ticket last_ = 0;
};

}  // namespace backplane::vulkan
