#include "runtime/transfer.hpp"

#include <cstring>

namespace backplane::vulkan {
namespace {

constexpr std::uint64_t part_bytes = 8 << 20;
/// Up to this many bytes travel within the command itself.
constexpr std::uint64_t max_inline_bytes = 16 << 10;

}  // namespace

bp_ticket Transfer::copy(const Location& target, const Location& source, std::uint64_t bytes,
                         std::shared_ptr<Block> kept) {
  const VkBufferCopy region{source.offset, target.offset, bytes};
  return timeline_.enqueue(
      [&](VkCommandBuffer commands) {
        vk_.vkCmdCopyBuffer(commands, source.buffer, target.buffer, 1, &region);
      },
      std::move(kept));
}

bp_ticket Transfer::upload(const Location& target, const void* source, std::uint64_t bytes,
                           bp_ticket after) {
  if (target.mapped != nullptr && timeline_.wait(after, 0)) {
    std::memcpy(target.mapped, source, bytes);
    return timeline_.mark();
  }
  if (bytes <= max_inline_bytes && (target.offset | bytes) % 4 == 0) {
    return timeline_.enqueue([&](VkCommandBuffer commands) {
      vk_.vkCmdUpdateBuffer(commands, target.buffer, target.offset, bytes, source);
    });
  }
  bp_ticket last = 0, previous = 0;
  for (std::uint64_t done = 0; done < bytes; done += part_bytes) {
    // The host fills one part while the GPU takes the one before.
    timeline_.wait(previous);
    timeline_.wait(previous = last, 0);
    const std::shared_ptr<Block> part =
        memory_.staging.allocate(std::min(part_bytes, bytes - done));
    std::memcpy(part->start().mapped, static_cast<const std::byte*>(source) + done, part->bytes());
    last = copy(target + done, part->start(), part->bytes(), part);
  }
  return last;
}

bp_ticket Transfer::download(void* target, const Location& source, std::uint64_t bytes,
                             bp_ticket after) {
  if (source.mapped != nullptr) {
    timeline_.wait(after);
    std::memcpy(target, source.mapped, bytes);
    return timeline_.mark();
  }
  const std::shared_ptr<Block> part = memory_.staging.allocate(std::min(part_bytes, bytes));
  bp_ticket last = 0;
  for (std::uint64_t done = 0; done < bytes; done += part_bytes) {
    const std::uint64_t size = std::min(part_bytes, bytes - done);
    timeline_.wait(last = copy(part->start(), source + done, size, part));
    std::memcpy(static_cast<std::byte*>(target) + done, part->start().mapped, size);
  }
  return last;
}

}  // namespace backplane::vulkan
