#include "runtime/memory.hpp"

namespace backplane::vulkan {
namespace {

/// The most that Vulkan lets a device ask of a uniform buffer's offset.
constexpr std::uint64_t block_alignment = 256;

constexpr VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags mappable =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags cached = mappable | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

std::uint64_t padded(std::uint64_t bytes) {
  return (bytes + block_alignment - 1) / block_alignment * block_alignment;
}

/// Unified memory that the host does not cache is far slower to read than a copy is.
std::vector<VkMemoryPropertyFlags> device_kinds(const Capabilities& gpu) {
  if (gpu.has_unified_memory) return {local | cached, local};
  return {local};
}

}  // namespace

Pool::Block::Block(Pool& pool, std::uint64_t bytes, kit::Ledger::Charge charge)
    : pool_(pool), bytes_(bytes), charge_(std::move(charge)) {
  const std::uint64_t most = pool.vk_.survey.gpu.max_buffer_bytes;
  if (bytes > most || padded(bytes) > most) {
    fail(BP_OUT_OF_MEMORY, "cannot take ", bytes, " bytes: this GPU allows ", most,
         " in one buffer");
  }
  gap_ = std::map<std::uint64_t, std::uint64_t>{{0, 0}}.extract(0);
  pool.place(*this);
}

Pool::Slab Pool::make_slab(std::uint64_t bytes) const {
  Slab slab;
  slab.bytes = slab.gaps[0] = bytes;
  auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  info.size = bytes;
  info.usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT |
               VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  const std::string doing = concat("taking ", bytes, " bytes");
  slab.buffer = vk_.make(vk_.vkCreateBuffer, vk_.vkDestroyBuffer, info, doing.c_str());
  slab.start.buffer = slab.buffer.get();
  VkMemoryRequirements needs;
  vk_.vkGetBufferMemoryRequirements(vk_.device, slab.start.buffer, &needs);

  const VkPhysicalDeviceMemoryProperties& all = vk_.survey.memory;
  for (const VkMemoryPropertyFlags kind : kinds_) {
    for (std::uint32_t index = 0; index < all.memoryTypeCount; ++index) {
      const VkMemoryType& type = all.memoryTypes[index];
      if ((needs.memoryTypeBits >> index & 1U) == 0 || (type.propertyFlags & kind) != kind ||
          all.memoryHeaps[type.heapIndex].size < needs.size) {
        continue;
      }
      const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                            VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, 0};
      slab.memory = vk_.make(
          vk_.vkAllocateMemory, vk_.vkFreeMemory,
          VkMemoryAllocateInfo{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size, index},
          doing.c_str());
      check(vk_.vkBindBufferMemory(vk_.device, slab.start.buffer, slab.memory.get(), 0),
            doing.c_str());
      const VkBufferDeviceAddressInfo of{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr,
                                         slab.start.buffer};
      slab.start.address = vk_.vkGetBufferDeviceAddress(vk_.device, &of);
      void* mapped = nullptr;
      if ((kind & mappable) != 0)
        check(vk_.vkMapMemory(vk_.device, slab.memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped),
              doing.c_str());
      slab.start.mapped = static_cast<std::byte*>(mapped);
      return slab;
    }
  }
  fail(BP_OUT_OF_MEMORY, "cannot take ", bytes, " bytes: none of the GPU's heaps is that large");
}

void Pool::place(Block& block) {
  const std::uint64_t bytes = padded(block.bytes_);
  const auto take_from = [&](Slab& slab) {
    const auto gap =
        std::ranges::find_if(slab.gaps, [&](const auto& each) { return each.second >= bytes; });
    if (gap == slab.gaps.end()) return false;
    gap->second -= bytes;
    block.slab_ = &slab;
    block.start_ = slab.start + (gap->first + gap->second);
    if (gap->second == 0) slab.gaps.erase(gap);
    return true;
  };
  const std::lock_guard lock(mutex_);
  if (std::ranges::any_of(slabs_, take_from)) return;
  slabs_.remove_if([](const Slab& slab) { return slab.is_unused(); });
  try {
    slabs_.push_back(make_slab(bytes > slab_bytes_ / 4 ? bytes : slab_bytes_));
  } catch (const Error& error) {
    if (error.status() != BP_OUT_OF_MEMORY || bytes > slab_bytes_ / 4) throw;
    slabs_.push_back(make_slab(bytes));
  }
  take_from(slabs_.back());
}

void Pool::give_back(Block& block) noexcept {
  const std::lock_guard lock(mutex_);
  Slab& slab = *block.slab_;
  block.gap_.key() = block.start_.offset;
  block.gap_.mapped() = padded(block.bytes_);
  auto gap = slab.gaps.insert(std::move(block.gap_)).position;
  if (gap != slab.gaps.begin()) --gap;
  for (int neighbours = 0; neighbours < 2 && std::next(gap) != slab.gaps.end(); ++neighbours) {
    if (const auto next = std::next(gap); gap->first + gap->second == next->first) {
      gap->second += next->second;
      slab.gaps.erase(next);
    } else {
      gap = next;
    }
  }
  // The slab that was freed last stays, since the next request is often the same again.
  if (slab.is_unused())
    slabs_.remove_if([&](const Slab& each) { return &each != &slab && each.is_unused(); });
}

void Pool::trim() {
  const std::lock_guard lock(mutex_);
  slabs_.remove_if([](const Slab& slab) { return slab.is_unused(); });
}

Memory::Memory(const Context& context, std::uint64_t limit)
    : ledger(limit),
      device(context, device_kinds(context.survey.gpu), 64 << 20),
      staging(context, {cached, mappable}, 32 << 20) {}

}  // namespace backplane::vulkan
