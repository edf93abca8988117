#include "planner/packing.hpp"

#include <backplane/abi/float16.hpp>
#include <cstring>
#include <vector>

namespace backplane::cpu {
namespace {

/// A part is a block of one matrix. Its shape follows the source, so that whole cache lines of
/// that are used while they are at hand.
struct Cut {
  Index depth;
  Index panels;
  Index depth_parts;
  Index panel_parts;
};

Cut cut_of(const Packing& packing) {
  constexpr Index elements = 32768;
  const Index depth = packing.depth.count(), panels = packing.panels();
  const bool by_rows = packing.column_stride == 1;
  const Index height = std::min(depth, by_rows ? Index{32} : Index{8192});
  const Index across = std::clamp<Index>(elements / (height * packing.width), 1, panels);
  return {height, across, divide_up(depth, height), divide_up(panels, across)};
}

/// Calls visit(panel, source, rows, columns) on each piece of a part, with offsets in bytes.
template <class Visit>
void for_pieces(const Packing& packing, Index part, Visit visit) {
  const Cut cut = cut_of(packing);
  const Range depth = chunk(packing.depth.count(), cut.depth, part % cut.depth_parts);
  part /= cut.depth_parts;
  const Range panels = chunk(packing.panels(), cut.panels, part % cut.panel_parts);
  const Index matrix = part / cut.panel_parts, run = packing.depth.run_length();
  const Index source = packing.offset + packing.batch.offset(matrix);
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Range columns = chunk(packing.columns, packing.width, panel);
    const Index packed = (matrix * packing.panels() + panel) * packing.panel_size();
    for (Index k = depth.begin; k < depth.end;) {
      const Index rows = std::min(depth.end - k, run - k % run);
      visit(packed * packing.element_size,
            (source + packing.depth.offset(k) + columns.begin * packing.column_stride) *
                packing.element_size,
            Range{k, k + rows}, columns.size());
      k += rows;
    }
  }
}

/// Writes one row into its half of a row of pairs.
void pack_half(BFloat16* pairs, const float* row, Index stride, Index used, Index width) {
  for (Index j = 0; j < width; ++j) pairs[2 * j] = BFloat16(j < used ? row[j * stride] : 0);
}

}  // namespace

Index Packing::panels() const { return divide_up(columns, width); }
Index Packing::panel_size() const { return divide_up(depth.count(), in_pairs ? 2 : 1) * width; }

Index Packing::parts() const {
  const Cut cut = cut_of(*this);
  return batch.count() * cut.panel_parts * cut.depth_parts;
}

bool Packing::takes_each_once(Index count) const {
  std::vector<std::pair<Index, Index>> by_stride;
  for (const Axes& axes : {batch, depth, Axes(columns, column_stride)}) {
    for (std::size_t i = 0; i < axes.extents().size(); ++i) {
      by_stride.emplace_back(std::abs(axes.strides()[i]), axes.extents()[i]);
    }
  }
  std::sort(by_stride.begin(), by_stride.end());
  Index covered = 1;
  for (const auto& [stride, extent] : by_stride) {
    if (stride != covered) return false;
    covered *= extent;
  }
  return covered == count;
}

void Packing::pack(std::byte* packed, const std::byte* source, Index part) const {
  const Steps steps{depth.run_stride(), column_stride};
  const Index row_bytes = width * element_size;
  for_pieces(*this, part, [&](Index panel, Index from, Range rows, Index used) {
    if (!in_pairs) {
      std::byte* target = packed + panel + rows.begin * row_bytes;
      if (used < width) std::memset(target, 0, rows.size() * row_bytes);
      return copy_matrix(target, {width, 1}, source + from, steps, rows.size(), used, element_size);
    }
    const auto* row = reinterpret_cast<const float*>(source + from);
    for (Index k = rows.begin; k < rows.end; ++k) {
      auto* pairs = reinterpret_cast<BFloat16*>(packed + panel + k / 2 * row_bytes);
      pack_half(pairs + k % 2, row + (k - rows.begin) * steps.row, steps.column, used, width);
      if (k % 2 == 0 && k + 1 == depth.count()) pack_half(pairs + 1, nullptr, 0, 0, width);
    }
  });
}

void Packing::unpack(std::byte* source, const std::byte* packed, Index part) const {
  for_pieces(*this, part, [&](Index panel, Index to, Range rows, Index used) {
    copy_matrix(source + to, {depth.run_stride(), column_stride},
                packed + panel + rows.begin * width * element_size, {width, 1}, rows.size(), used,
                element_size);
  });
}

}  // namespace backplane::cpu
