#pragma once

#include "kernels/kernels.hpp"
#include "planner/view.hpp"

namespace backplane::cpu {

/// How a batch of matrices is rearranged to be a product's right side: in panels of `width`
/// columns, each of which is read from start to end. The last panel is filled up with zeros.
struct Packing {
  Index element_size = 0;
  Index offset = 0;
  Axes batch;
  Axes depth;
  Index columns = 0;
  Index column_stride = 0;
  Index width = panel_width;
  /// Whether float32 becomes bfloat16, with two rows in one. This cannot be unpacked.
  bool in_pairs = false;

  bool operator==(const Packing& other) const = default;

  Index panels() const;
  /// In elements.
  Index panel_size() const;
  Index matrix_size() const { return panels() * panel_size(); }
  std::uint64_t bytes() const { return batch.count() * matrix_size() * element_size; }

  /// Whether the matrices are exactly the elements from 0 to `count` of their source.
  bool takes_each_once(Index count) const;

  /// The work comes in parts that threads can share.
  Index parts() const;
  void pack(std::byte* packed, const std::byte* source, Index part) const;
  void unpack(std::byte* source, const std::byte* packed, Index part) const;
};

}  // namespace backplane::cpu
