#include "runtime/memory.hpp"

#include "runtime/handles.hpp"

namespace backplane::core {
namespace {

constexpr std::uintptr_t host_space = 0;
constexpr std::uintptr_t device_space = 1;
// Far beyond any machine, and low enough that a plugin can round a size up without overflow.
constexpr std::uint64_t max_bytes = std::uint64_t{1} << 56;

bool is_host(const Device& device, bp_memory_kind where) {
  if (where != BP_MEMORY_DEVICE && where != BP_MEMORY_HOST) {
    fail(BP_UNSUPPORTED, "the memory kind ", where,
         " is neither BP_MEMORY_DEVICE nor BP_MEMORY_HOST");
  }
  return where == BP_MEMORY_HOST || device.has(BP_FEATURE_HOST_MEMORY);
}

}  // namespace

Buffer::Extent Buffer::Extent::of_host(const void* address, std::uint64_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  return {host_space, begin, begin + bytes};
}

Buffer::Buffer(Device& device, bp_memory_kind where, std::uint64_t bytes)
    : device_(device), size_(bytes), in_host_(is_host(device, where)) {
  device.check_not_lost();
  if (in_host_) device.require(BP_FEATURE_HOST_BUFFERS, "use host memory as a buffer");
}

std::shared_ptr<Buffer> Buffer::own(std::unique_ptr<Buffer> buffer, std::shared_ptr<Buffer> whole) {
  // The deleter holds the device, and a retired buffer does not: that would be a cycle.
  auto retire = [device = share(buffer->device_),
                 whole = std::move(whole)](Buffer* released) mutable {
    const std::shared_ptr<Device> held = std::move(device);
    held->reclaimer().retire(released);
    whole.reset();
  };
  return {buffer.release(), std::move(retire)};
}

std::shared_ptr<Buffer> Buffer::allocate(Device& device, bp_memory_kind where,
                                         std::uint64_t bytes) {
  std::unique_ptr<Buffer> buffer(new Buffer(device, where, bytes));
  if (bytes > max_bytes) fail(BP_OUT_OF_MEMORY, device.id(), " cannot hold ", bytes, " bytes");
  if (bytes == 0) return own(std::move(buffer));
  if (buffer->in_host_) device.check_host_request(bytes);

  const Extensions& offered = device.extensions();
  const auto take =
      buffer->is_for_copies() ? offered.host_memory->allocate : device.table().allocate;
  bp_plugin_buffer* raw = nullptr;
  device.reclaimer().collect();
  device.with_room([&] { device.call(take, device.raw(), bytes, &raw); });
  buffer->raw_ = raw;
  if (buffer->in_host_) {
    buffer->address_ = offered.host_memory->address(device.raw(), raw);
  } else if (offered.device_memory) {
    buffer->address_ = offered.device_memory->address(device.raw(), raw);
  }
  return own(std::move(buffer));
}

std::shared_ptr<Buffer> Buffer::borrow(Device& device, bp_memory_kind where, void* address,
                                       std::uint64_t bytes) {
  std::unique_ptr<Buffer> buffer(new Buffer(device, where, bytes));
  if (!buffer->in_host_) device.require(BP_FEATURE_DEVICE_POINTERS, "borrow device memory");
  if (bytes == 0) return own(std::move(buffer));
  if (address == nullptr) fail(BP_INVALID_ARGUMENT, "the argument 'address' is NULL");
  if (bytes > max_bytes || bytes > UINTPTR_MAX - reinterpret_cast<std::uintptr_t>(address)) {
    fail(BP_INVALID_ARGUMENT, bytes, " bytes at this address reach past the end of memory");
  }

  const Extensions& offered = device.extensions();
  const auto wrap = buffer->in_host_ ? offered.host_memory->wrap : offered.device_memory->wrap;
  bp_plugin_buffer* raw = nullptr;
  device.call(wrap, device.raw(), address, bytes, &raw);
  buffer->raw_ = raw;
  buffer->address_ = address;
  return own(std::move(buffer));
}

std::shared_ptr<Buffer> Buffer::slice(std::uint64_t offset, std::uint64_t bytes) {
  extent(offset, bytes);
  std::unique_ptr<Buffer> part(
      new Buffer(device_, in_host_ ? BP_MEMORY_HOST : BP_MEMORY_DEVICE, bytes));
  if (bytes == 0) return own(std::move(part));
  part->raw_ = raw_;
  part->whole_ = whole_;
  part->start_ = start_ + offset;
  if (address_ != nullptr) part->address_ = static_cast<std::byte*>(address_) + offset;
  return own(std::move(part), share(*whole_));
}

Buffer::~Buffer() {
  if (raw_ != nullptr && whole_ == this) device_.table().free(device_.raw(), raw_);
  if (callback_ == nullptr || gate::is_exiting()) return;
  const gate::Nested nested;
  capture_status([&] { callback_(callback_user_); }, [](const char*) {});
}

const Buffer& Buffer::peek(bp_handle handle, const Device& device) {
  const Slot* slot = slots::find(handle);
  if (slot == nullptr || Slot::kind_of(handle) != kind) refuse_handle(handle, kind, Slot::vacant);
  const Object* object = slot->address;
  const Device* owner = slot->device;
  if (!slot->serves(handle)) refuse_handle(handle, kind, slot->word);
  if (owner != &device) {
    fail(BP_INVALID_ARGUMENT, "the buffer belongs to another device than the queue, which is on ",
         device.id());
  }
  return static_cast<const Buffer&>(*object);
}

Buffer::Extent Buffer::extent(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) {
    fail(BP_INVALID_ARGUMENT, bytes, " bytes at offset ", offset, " do not fit in a buffer of ",
         size_, " bytes");
  }
  if (address_ == nullptr) {
    return {reinterpret_cast<std::uintptr_t>(whole_), start_ + offset, start_ + offset + bytes};
  }
  const std::uint64_t begin = reinterpret_cast<std::uintptr_t>(address_) + offset;
  return {in_host_ ? host_space : device_space, begin, begin + bytes};
}

void* Buffer::address(bp_memory_kind where) const {
  if (is_host(device_, where) != in_host_) {
    fail(BP_UNSUPPORTED, "this buffer of ", device_.id(), " is in ", in_host_ ? "host" : "device",
         " memory, and cannot be lent as the other kind; copy it");
  }
  if (!in_host_) device_.require(BP_FEATURE_DEVICE_POINTERS, "lend device memory");
  return address_;
}

Constant::Constant(Device& device, const TensorType& type, const void* data, std::uint64_t bytes)
    : device_(share(device)), type_(type) {
  if (bytes != type.bytes()) {
    fail(BP_INVALID_ARGUMENT, "a constant of type ", type, " has ", type.bytes(), " bytes, but ",
         bytes, " were given");
  }
  device.check_not_lost();
  if (bytes == 0) return;
  if (data == nullptr) fail(BP_INVALID_ARGUMENT, "the argument 'data' is NULL");
  // No node that reads a type from after the plugin's minor is accepted, so no plan will need it.
  if (bp_element_minor(type.element) > device.table().abi_minor) return;
  const bp_tensor_type plain = type.to_c();
  device.with_room(
      [&] { device.call(device.table().create_constant, device.raw(), &plain, data, &raw_); });
}

Constant::~Constant() {
  if (raw_ != nullptr) device_->table().release_constant(device_->raw(), raw_);
}

}  // namespace backplane::core
