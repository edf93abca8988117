#include "planner/packing.hpp"

#include <cstring>
#include <vector>

#include "kernels/kernels.hpp"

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
  const Index height = std::min(depth, by_rows ? 128 : 8192 + Index{1024});
  const Index width = std::clamp<Index>(elements / (height * panel_width), 1, panels);
  return {height, width, divide_up(depth, height), divide_up(panels, width)};
}

/// Calls visit(packed, source, rows, columns) on each piece of a part, with offsets in bytes.
template <class Visit>
void for_pieces(const Packing& packing, Index part, Visit visit) {
  const Cut cut = cut_of(packing);
  const Range depth = chunk(packing.depth.count(), cut.depth, part % cut.depth_parts);
  part /= cut.depth_parts;
  const Range panels = chunk(packing.panels(), cut.panels, part % cut.panel_parts);
  const Index matrix = part / cut.panel_parts, run = packing.depth.run_length();
  const Index source = packing.offset + packing.batch.offset(matrix);
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Range columns = chunk(packing.columns, panel_width, panel);
    const Index packed = (matrix * packing.panels() + panel) * packing.panel_size();
    for (Index k = depth.begin; k < depth.end;) {
      const Index rows = std::min(depth.end - k, run - k % run);
      visit((packed + k * panel_width) * packing.element_size,
            (source + packing.depth.offset(k) + columns.begin * packing.column_stride) *
                packing.element_size,
            rows, columns.size());
      k += rows;
    }
  }
}

}  // namespace

Index Packing::panels() const { return divide_up(columns, panel_width); }
Index Packing::panel_size() const { return depth.count() * panel_width; }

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
  for_pieces(*this, part, [&](Index to, Index from, Index rows, Index width) {
    if (width < panel_width) std::memset(packed + to, 0, rows * panel_width * element_size);
    copy_matrix(packed + to, {panel_width, 1}, source + from, {depth.run_stride(), column_stride},
                rows, width, element_size);
  });
}

void Packing::unpack(std::byte* source, const std::byte* packed, Index part) const {
  for_pieces(*this, part, [&](Index from, Index to, Index rows, Index width) {
    copy_matrix(source + to, {depth.run_stride(), column_stride}, packed + from, {panel_width, 1},
                rows, width, element_size);
  });
}

}  // namespace backplane::cpu
