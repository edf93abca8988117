#pragma once

#include <backplane/kit/ledger.hpp>
#include <list>
#include <map>
#include <mutex>

#include "runtime/context.hpp"

namespace backplane::vulkan {

/// A place in a buffer, as copies and as shaders know it.
struct Location {
  VkBuffer buffer = VK_NULL_HANDLE;
  std::uint64_t offset = 0;
  std::uint64_t address = 0;
  std::byte* mapped = nullptr;  ///< Null unless the host can reach it.

  Location operator+(std::uint64_t bytes) const {
    return {buffer, offset + bytes, address + bytes, mapped != nullptr ? mapped + bytes : nullptr};
  }
};

/// Hands out parts of a few large allocations, since a driver may allow only 4096, and takes long
/// over each. Any thread may use it.
class Pool {
  struct Slab;

 public:
  /// Memory that no queued work may still use when it is destroyed.
  class Block : kit::Object {
   public:
    Block(Pool& pool, std::uint64_t bytes, kit::Ledger::Charge charge);
    ~Block() override { pool_.give_back(*this); }

    const Location& start() const { return start_; }
    std::uint64_t bytes() const { return bytes_; }

   private:
    friend Pool;

    Pool& pool_;
    std::uint64_t bytes_;
    kit::Ledger::Charge charge_;
    Slab* slab_ = nullptr;
    Location start_;
    /// Its entry among the slab's gaps, made beforehand so that giving back cannot fail.
    std::map<std::uint64_t, std::uint64_t>::node_type gap_;
  };

  /// Takes the first kind of memory that the device has. It is mapped if that asks for
  /// HOST_VISIBLE.
  Pool(const Context& context, std::vector<VkMemoryPropertyFlags> kinds, std::uint64_t slab_bytes)
      : vk_(context), kinds_(std::move(kinds)), slab_bytes_(slab_bytes) {}

  std::unique_ptr<Block> allocate(std::uint64_t bytes, kit::Ledger::Charge charge = {}) {
    return std::make_unique<Block>(*this, bytes, std::move(charge));
  }
  /// Frees the slabs that nothing uses.
  void trim();

 private:
  struct Slab {
    Owned<VkDeviceMemory> memory;
    Owned<VkBuffer> buffer;
    Location start;
    std::uint64_t bytes = 0;
    std::map<std::uint64_t, std::uint64_t> gaps;  ///< Their sizes, by offset.

    bool is_unused() const { return !gaps.empty() && gaps.begin()->second == bytes; }
  };

  Slab make_slab(std::uint64_t bytes) const;
  void place(Block& block);
  void give_back(Block& block) noexcept;

  const Context& vk_;
  std::vector<VkMemoryPropertyFlags> kinds_;
  std::uint64_t slab_bytes_;
  std::mutex mutex_;
  std::list<Slab> slabs_;
};

using Block = Pool::Block;

class Memory {
 public:
  using Use = kit::Ledger::Use;

  Memory(const Context& context, std::uint64_t limit);

  std::unique_ptr<Block> allocate(Use use, std::uint64_t bytes) {
    return device.allocate(bytes, ledger.charge(use, bytes));
  }

  kit::Ledger ledger;
  Pool device;   ///< Mapped if the memory is unified.
  Pool staging;  ///< Always mapped.
};

}  // namespace backplane::vulkan
