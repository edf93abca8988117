// Copies between the host and the device. Unified memory is read and written where it is, and all
// other through staging memory, a part at a time.
#pragma once

#include "runtime/timeline.hpp"

namespace backplane::vulkan {

class Transfer {
 public:
  Transfer(const Context& context, Memory& memory, Timeline& timeline)
      : vk_(context), memory_(memory), timeline_(timeline) {}

  /// `after` is the last work that may touch the device's end. The host's is free on return.
  bp_ticket upload(const Location& target, const void* source, std::uint64_t bytes,
                   bp_ticket after);
  bp_ticket download(void* target, const Location& source, std::uint64_t bytes, bp_ticket after);
  bp_ticket copy(const Location& target, const Location& source, std::uint64_t bytes,
                 std::shared_ptr<Block> kept = nullptr);

 private:
  const Context& vk_;
  Memory& memory_;
  Timeline& timeline_;
};

}  // namespace backplane::vulkan
