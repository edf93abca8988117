#include "runtime/queue.hpp"

#include <utility>

#include "runtime/gate.hpp"

namespace backplane::core {

std::shared_ptr<Queue> Queue::open(Device& device, std::optional<void*> stream) {
  std::shared_ptr<Queue> queue(new Queue(device));
  bp_plugin_queue* raw = nullptr;
  if (stream) {
    device.require(BP_FEATURE_STREAMS, "use the host's streams");
    device.call(device.extensions().streams->open_queue, device.raw(), *stream, &raw);
  } else {
    device.call(device.table().open_queue, device.raw(), &raw);
  }
  queue->raw_ = raw;
  queue->is_open_ = true;
  device.reclaimer().add(*queue);
  return queue;
}

Queue::~Queue() {
  if (!is_open_) return;
  finish(latest());
  if (!gate::is_exiting()) deferred_.discard();
  release_retired();
  device_->reclaimer().remove(*this);
  device_->reclaimer().collect();
  device_->table().close_queue(raw_);
}

bp_ticket Queue::submit(bp_copy copy, const Buffer::Extent& target, const Buffer::Extent& source) {
  device_->check_not_lost();
  if (copy.bytes == 0) return latest();
  if (target.overlaps(source)) fail(BP_INVALID_ARGUMENT, "the two ends of the copy overlap");
  copy.size = sizeof copy;
  bp_ticket ticket = 0;
  device_->call(device_->table().copy, raw_, &copy, &ticket);
  return submitted(ticket);
}

bp_ticket Queue::write(bp_binding target, const void* data, std::uint64_t bytes) {
  const Lock lock(*this);
  const Buffer& buffer = Buffer::peek(target.buffer, *device_);
  return submit({0, bytes, buffer.raw(target.offset), {}, nullptr, data},
                buffer.extent(target.offset, bytes), Buffer::Extent::of_host(data, bytes));
}

void Queue::read(bp_binding source, void* data, std::uint64_t bytes) {
  bp_ticket ticket = 0;
  {
    const Lock lock(*this);
    const Buffer& buffer = Buffer::peek(source.buffer, *device_);
    ticket = submit({0, bytes, {}, buffer.raw(source.offset), data, nullptr},
                    Buffer::Extent::of_host(data, bytes), buffer.extent(source.offset, bytes));
  }
  wait(ticket, BP_FOREVER);
}

bp_ticket Queue::copy(bp_binding target, bp_binding source, std::uint64_t bytes) {
  const Lock lock(*this);
  const Buffer& to = Buffer::peek(target.buffer, *device_);
  const Buffer& from = Buffer::peek(source.buffer, *device_);
  return submit({0, bytes, to.raw(target.offset), from.raw(source.offset), nullptr, nullptr},
                to.extent(target.offset, bytes), from.extent(source.offset, bytes));
}

bp_ticket Queue::issued(bp_ticket ticket) const {
  const bp_ticket last = latest();
  if (ticket == BP_ALL_WORK) return last;
  if (ticket > last) {
    fail(BP_INVALID_ARGUMENT, "this queue never gave the ticket ", ticket, "; its latest is ",
         last);
  }
  return ticket;
}

bool Queue::wait(bp_ticket ticket, std::uint64_t timeout_ns) {
  bp_error error;
  error.text[0] = '\0';
  ticket = issued(ticket);
  bp_status status = device_->table().wait(raw_, ticket, timeout_ns, &error);
  if (status == BP_TIMEOUT) return false;
  if (status == BP_OK) {
    const std::lock_guard lock(failure_mutex_);
    status = std::exchange(failure_, BP_OK);
    if (status != BP_OK) error = failure_text_;
  }
  if (has_retired_plans() && mutex_.try_lock()) unlock();
  device_->reclaimer().collect();
  if (status != BP_OK) {
    deferred_.discard();
    device_->raise(status, error);
  }
  device_->check_not_lost();
  if (!deferred_.empty()) status = deferred_.collect(ticket, error);
  if (status != BP_OK) throw Error(status, error.text);
  return true;
}

void Queue::defer_verdict(bp_ticket ticket, bp_verdict_callback callback, void* user) {
  deferred_.add(issued(ticket), callback, user);
}

void Queue::wait_for(Queue& other, bp_ticket ticket) {
  ticket = other.issued(ticket);
  device_->check_not_lost();
  if (&other == this || ticket == 0) return;
  const auto& events = device_->extensions().events;
  if (events && other.device_ == device_) {
    const Lock lock(*this);
    device_->call(events->wait_for, raw_, other.raw_, ticket);
  } else {
    other.finish(ticket);
    other.device_->reclaimer().collect();
    other.device_->check_not_lost();
  }
}

void Queue::cancel() noexcept {
  if (const auto& offered = device_->extensions().cancel) offered->cancel(raw_);
}

void Queue::follow_stream(void* stream) {
  device_->require(BP_FEATURE_STREAMS, "use the host's streams");
  const Lock lock(*this);
  device_->call(device_->extensions().streams->follow, raw_, stream);
}

void Queue::lead_stream(void* stream) {
  device_->require(BP_FEATURE_STREAMS, "use the host's streams");
  const Lock lock(*this);
  device_->call(device_->extensions().streams->lead, raw_, stream);
}

bool Queue::settle(bp_ticket ticket, std::uint64_t timeout_ns) noexcept {
  bp_error error;
  error.text[0] = '\0';
  const bp_status status = device_->table().wait(raw_, ticket, timeout_ns, &error);
  if (status == BP_TIMEOUT) return false;
  if (status != BP_OK) device_->note(status, error);
  if (status != BP_OK && failure_ == BP_OK) {
    failure_ = status;
    failure_text_ = error;
  }
  if (ticket > settled_) settled_ = ticket;
  return true;
}

bool Queue::has_passed(bp_ticket ticket) noexcept {
  if (ticket <= settled_) return true;
  const std::unique_lock lock(failure_mutex_, std::try_to_lock);
  return lock && settle(ticket, 0);
}

void Queue::finish(bp_ticket ticket) noexcept {
  if (ticket <= settled_) return;
  const std::lock_guard lock(failure_mutex_);
  settle(ticket, BP_FOREVER);
}

bool Queue::is_between_calls() noexcept { return !!std::unique_lock(mutex_, std::try_to_lock); }

void Queue::drain() noexcept {
  const Lock lock(*this);
  finish(latest());
}

void Queue::trim() {
  const Lock lock(*this);
  finish(latest());
  device_->call(device_->extensions().memory_control->trim, raw_);
}

void Queue::abandon(std::uint64_t timeout_ns) noexcept {
  bp_error ignored;
  device_->table().wait(raw_, latest(), timeout_ns, &ignored);
}

void Queue::retire(std::unique_ptr<Prepared> plan) noexcept {
  const Lock lock(*this);
  plan->next = std::move(retired_);
  retired_ = std::move(plan);
}

void Queue::release_retired() noexcept {
  for (std::unique_ptr<Prepared>* link = &retired_; *link != nullptr;) {
    if (has_passed((*link)->last_run)) {
      device_->table().release_plan((*link)->raw);
      *link = std::move((*link)->next);
    } else {
      link = &(*link)->next;
    }
  }
  has_retired_ = retired_ != nullptr;
}

}  // namespace backplane::core
