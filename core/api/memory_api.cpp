#include <backplane/host/object.h>

#include <backplane/host/boundary.hpp>

#include "graph/draft.hpp"
#include "runtime/handles.hpp"
#include "runtime/queue.hpp"

using namespace backplane;
using namespace backplane::core;

bp_status bp_buffer_allocate(bp_device device, bp_memory_kind kind, uint64_t bytes,
                             bp_buffer* buffer) {
  return guarded_create(buffer, [&] {
    const auto owner = enter<Device>(device);
    return publish(Buffer::allocate(*owner, kind, bytes));
  });
}

bp_status bp_buffer_borrow(bp_device device, bp_memory_kind kind, void* address, uint64_t bytes,
                           bp_release_callback release, void* user, bp_buffer* buffer) {
  return guarded_create(buffer, [&] {
    const auto owner = enter<Device>(device);
    const std::shared_ptr<Buffer> borrowed = Buffer::borrow(*owner, kind, address, bytes);
    const bp_handle handle = publish(borrowed);
    borrowed->call_when_freed(release, user);
    return handle;
  });
}

bp_status bp_buffer_lend(bp_buffer buffer, bp_memory_kind kind, void** address, bp_loan* loan) {
  return guarded_create(loan, [&] {
    required(address, "address") = nullptr;
    const auto lent = enter<Buffer>(buffer);
    void* const start = lent->address(kind);
    const bp_handle handle = publish(std::make_shared<Loan>(*lent));
    *address = start;
    return handle;
  });
}

bp_status bp_buffer_slice(bp_buffer whole, uint64_t offset, uint64_t bytes, bp_buffer* slice) {
  return guarded_create(slice, [&] {
    const auto owner = enter<Buffer>(whole);
    return publish(owner->slice(offset, bytes));
  });
}

bp_status bp_buffer_join(const bp_binding* places, uint32_t count, uint64_t bytes, uint64_t pitch,
                         bp_buffer* joined) {
  return guarded_create(joined, [&]() -> bp_handle {
    if (required_array(places, count, "places").empty()) return 0;
    const auto first = enter<Buffer>(places[0].buffer);
    const std::uint64_t start = first->raw(places[0].offset).offset;
    for (std::uint32_t i = 0; i < count; ++i) {
      const auto each = pin<Buffer>(places[i].buffer);
      each->extent(places[i].offset, bytes);
      if (&each->whole() != &first->whole() ||
          each->raw(places[i].offset).offset != start + i * pitch) {
        return 0;
      }
    }
    return publish(first->whole().slice(start, (count - 1) * pitch + bytes));
  });
}

bp_status bp_buffer_get_size(bp_buffer buffer, uint64_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = enter<Buffer>(buffer)->size(); });
}

bp_status bp_constant_create(bp_device device, const bp_tensor_type* type, const void* data,
                             uint64_t bytes, bp_constant* constant) {
  return guarded_create(constant, [&] {
    const auto owner = enter<Device>(device);
    const TensorType checked = checked_type(required(type, "type"));
    return publish(std::make_shared<Constant>(*owner, checked, data, bytes));
  });
}

bp_status bp_queue_write(bp_queue queue, bp_buffer target, uint64_t offset, const void* data,
                         uint64_t bytes, bp_ticket* ticket) {
  return guarded([&] {
    required_array(static_cast<const char*>(data), bytes, "data");
    const bp_ticket given = enter<Queue>(queue)->write({target, offset}, data, bytes);
    if (ticket != nullptr) *ticket = given;
  });
}

bp_status bp_queue_read(bp_queue queue, bp_buffer source, uint64_t offset, void* data,
                        uint64_t bytes) {
  return guarded([&] {
    required_array(static_cast<char*>(data), bytes, "data");
    enter<Queue>(queue)->read({source, offset}, data, bytes);
  });
}

bp_status bp_queue_copy(bp_queue queue, bp_buffer target, uint64_t target_offset, bp_buffer source,
                        uint64_t source_offset, uint64_t bytes, bp_ticket* ticket) {
  return guarded([&] {
    const bp_ticket given =
        enter<Queue>(queue)->copy({target, target_offset}, {source, source_offset}, bytes);
    if (ticket != nullptr) *ticket = given;
  });
}
