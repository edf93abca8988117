#pragma once

#include <algorithm>
#include <backplane/abi/error.hpp>
#include <backplane/abi/span.hpp>
#include <cstdint>
#include <numeric>
#include <vector>

namespace backplane::kit {

/// Memory that is needed from one step of a plan to another, both included.
struct Lifetime {
  std::uint64_t bytes;
  std::uint32_t first_step;
  std::uint32_t last_step;
};

struct ArenaLayout {
  std::vector<std::uint64_t> offsets;  ///< One for each lifetime.
  std::uint64_t bytes = 0;
};

/// Places the blocks in one arena so that those alive together do not overlap: the largest first,
/// each in the lowest gap that holds it.
inline ArenaLayout plan_arena(Span<const Lifetime> blocks, std::uint64_t alignment) {
  std::vector<std::size_t> by_size(blocks.size());
  std::iota(by_size.begin(), by_size.end(), std::size_t{0});
  std::stable_sort(by_size.begin(), by_size.end(),
                   [&](std::size_t a, std::size_t b) { return blocks[a].bytes > blocks[b].bytes; });

  struct Placed {
    std::uint64_t begin, end;
    std::uint32_t first_step, last_step;
  };
  std::vector<Placed> by_offset;
  ArenaLayout layout{std::vector<std::uint64_t>(blocks.size()), 0};
  for (const std::size_t index : by_size) {
    const Lifetime& block = blocks[index];
    const std::uint64_t bytes = (block.bytes + alignment - 1) / alignment * alignment;
    std::uint64_t offset = 0;
    for (const Placed& other : by_offset) {
      if (other.begin >= offset + bytes) break;
      if (other.first_step <= block.last_step && block.first_step <= other.last_step) {
        offset = std::max(offset, other.end);
      }
    }
    if (offset + bytes > std::uint64_t{1} << 62) {
      fail(BP_OUT_OF_MEMORY, "the plan's intermediate tensors are larger than any memory");
    }
    const auto after = std::find_if(by_offset.begin(), by_offset.end(),
                                    [offset](const Placed& other) { return other.begin > offset; });
    by_offset.insert(after, {offset, offset + bytes, block.first_step, block.last_step});
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, offset + bytes);
  }
  return layout;
}

}  // namespace backplane::kit
