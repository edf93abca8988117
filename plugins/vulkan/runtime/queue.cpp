#include "runtime/queue.hpp"

#include "runtime/plan.hpp"

namespace backplane::vulkan {

std::unique_ptr<kit::Plan> Queue::prepare(GraphView graph, Span<kit::Constant* const> constants) {
  return std::make_unique<Plan>(*this, lower(graph, constants, device.packer));
}

bp_ticket Queue::copy(const bp_copy& copy) {
  Transfer& transfer = device.transfer;
  if (copy.source.buffer == nullptr)
    return note(transfer.upload(location_of(copy.target), copy.host_source, copy.bytes, last_));
  if (copy.target.buffer == nullptr)
    return note(transfer.download(copy.host_target, location_of(copy.source), copy.bytes, last_));
  return note(transfer.copy(location_of(copy.target), location_of(copy.source), copy.bytes));
}

void Queue::trim() {
  release_scratch();
  device.memory.device.trim();
  device.memory.staging.trim();
}

Location Queue::scratch(std::uint64_t bytes) {
  if (bytes > (scratch_ ? scratch_->bytes() : 0)) {
    release_scratch();
    scratch_ = device.memory.allocate(Memory::Use::scratch, bytes);
  }
  return scratch_ ? scratch_->start() : Location{};
}

bp_ticket Queue::note(bp_ticket ticket) {
  last_ = std::max(last_, ticket);
  return ticket;
}

void Queue::release_scratch() {
  if (scratch_) device.timeline.wait(last_);
  scratch_.reset();
}

}  // namespace backplane::vulkan
