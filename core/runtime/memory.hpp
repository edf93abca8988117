#pragma once

#include <backplane/host/memory.h>

#include <backplane/abi/tensor_type.hpp>

#include "runtime/device.hpp"

namespace backplane::core {

/// When its last owner lets go, a buffer goes to its device's Reclaimer, which destroys it.
class Buffer final : public Object {
 public:
  static constexpr Kind kind = Kind::buffer;

  /// Where some bytes lie, for finding overlaps: addresses compare within one space only.
  struct Extent {
    std::uintptr_t space;
    std::uint64_t begin;
    std::uint64_t end;

    bool overlaps(const Extent& other) const {
      return space == other.space && begin < other.end && other.begin < end;
    }
    static Extent of_host(const void* address, std::uint64_t bytes);
  };

  static std::shared_ptr<Buffer> allocate(Device& device, bp_memory_kind where,
                                          std::uint64_t bytes);
  static std::shared_ptr<Buffer> borrow(Device& device, bp_memory_kind where, void* address,
                                        std::uint64_t bytes);
  /// A buffer for some of this one's bytes. It keeps all of them alive.
  std::shared_ptr<Buffer> slice(std::uint64_t offset, std::uint64_t bytes);
  ~Buffer() override;

  /// The buffer behind a handle, without a pin. The caller holds the lock of one of the device's
  /// queues, and the buffer is valid until that ends.
  static const Buffer& peek(bp_handle handle, const Device& device);

  Owners owners() override { return device_.owners(); }
  /// What the plugin calls the place at that offset.
  bp_plugin_binding raw(std::uint64_t offset) const { return {raw_, start_ + offset}; }
  /// The buffer that this is a slice of, or else itself. Offsets from `raw` are offsets in that.
  Buffer& whole() const { return *whole_; }
  std::uint64_t size() const { return size_; }
  /// Whether it is host memory that the device's plans cannot use.
  bool is_for_copies() const { return in_host_ && !device_.has(BP_FEATURE_HOST_MEMORY); }

  /// Throws unless the bytes lie within the buffer.
  Extent extent(std::uint64_t offset, std::uint64_t bytes) const;
  void* address(bp_memory_kind where) const;

  void call_when_freed(bp_release_callback callback, void* user) {
    callback_ = callback;
    callback_user_ = user;
  }

 private:
  friend class Reclaimer;

  Buffer(Device& device, bp_memory_kind where, std::uint64_t bytes);
  static std::shared_ptr<Buffer> own(std::unique_ptr<Buffer> buffer,
                                     std::shared_ptr<Buffer> whole = {});

  Device& device_;
  bp_plugin_buffer* raw_ = nullptr;  ///< Null if the size is 0.
  Buffer* whole_ = this;
  std::uint64_t start_ = 0;
  std::uint64_t size_;
  void* address_ = nullptr;  ///< Null if the plugin does not tell.
  bool in_host_;
  bp_release_callback callback_ = nullptr;
  void* callback_user_ = nullptr;
  std::uint64_t release_number_ = 0;
  Buffer* next_released_ = nullptr;
};

/// It belongs to no runtime, since a shutdown must leave the lent memory alone.
class Loan final : public Object {
 public:
  static constexpr Kind kind = Kind::loan;

  explicit Loan(Buffer& buffer) : buffer_(share(buffer)) {}

  Owners owners() override {
    Owners owners = buffer_->owners();
    owners.runtime = nullptr;
    return owners;
  }

 private:
  std::shared_ptr<Buffer> buffer_;
};

class Constant final : public Object {
 public:
  static constexpr Kind kind = Kind::constant;

  Constant(Device& device, const TensorType& type, const void* data, std::uint64_t bytes);
  ~Constant() override;

  Owners owners() override { return device_->owners(); }
  const Device& device() const { return *device_; }
  const TensorType& type() const { return type_; }
  bp_plugin_constant* raw() const { return raw_; }

 private:
  std::shared_ptr<Device> device_;
  TensorType type_;
  bp_plugin_constant* raw_ = nullptr;  ///< Null if the tensor is empty.
};

}  // namespace backplane::core
