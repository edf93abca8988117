// What a graph is turned into: steps, and the places of the memory that they work on.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "planner/view.hpp"

namespace backplane::cpu {

/// What one thread sees of a run.
struct Frame {
  std::byte* const* storages;
  /// The thread's own. It is aligned to a cache line, and keeps nothing from item to item.
  std::byte* workspace;

  /// The element that lies `offset` elements after the view's first.
  template <class T = std::byte>
  T* at(const View& view, Index offset = 0) const {
    return reinterpret_cast<T*>(storages[view.storage] +
                                (view.offset + offset) * view.element_size());
  }
  /// Null for a view of nothing.
  template <class T = std::byte>
  T* optional(const View& view, Index offset = 0) const {
    return view ? at<T>(view, offset) : nullptr;
  }
};

/// Work in independent items, which any thread may take in any order. The body does not throw.
struct Step {
  using Body = std::function<void(const Frame& frame, Index item)>;

  const char* label;
  std::uint32_t node;
  Index items;
  Index items_before;  ///< In all earlier steps.
  Body body;
};

/// Where a storage is during a run.
struct Place {
  enum class Kind { scratch, input, output, fixed };

  Kind kind = Kind::scratch;
  std::uint64_t position = 0;    ///< An offset in the scratch memory, or a binding's position.
  std::byte* address = nullptr;  ///< Of a fixed one.
};

struct Program {
  std::vector<Step> steps;
  std::vector<Place> places;
  std::vector<std::shared_ptr<void>> owned;  ///< What fixed places point into.
  std::uint32_t threads = 1;
  std::uint64_t arena_bytes = 0;
  std::uint64_t workspace_bytes = 0;  ///< For each thread, after the arena.

  std::uint64_t scratch_bytes() const { return arena_bytes + threads * workspace_bytes; }
};

}  // namespace backplane::cpu
