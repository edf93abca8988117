#include "kernels/layout.hpp"

#include <numeric>

namespace backplane::vulkan {

Divisor divisor(std::int64_t value) {
  const auto by = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<uint>(std::bit_width(by - 1));
  const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - by) << 32) / by + 1;
  return {static_cast<int>(value), static_cast<uint>(multiplier), shift};
}

Shape coordinate(std::size_t rank, std::size_t axis) {
  Shape strides = Shape::filled(rank, 0);
  strides[axis] = 1;
  return strides;
}

std::int64_t granule(const View& view, std::size_t axis) {
  if (view.strides[axis] != 1) return 1;
  std::int64_t common = std::gcd(view.offset, view.shape[axis]);
  for (std::size_t other = 0; other < view.rank(); ++other) {
    if (other != axis && view.shape[other] > 1) common = std::gcd(common, view.strides[other]);
  }
  return common;
}

Axes walk(const Shape& shape, const Order& order, Span<const Shape> operands) {
  Axes axes{};
  axes.count = static_cast<int>(product(shape));
  for (std::size_t place = order.size(); place-- > 0;) {
    const auto axis = static_cast<std::size_t>(order[place]);
    if (shape[axis] == 1) continue;
    const auto stride = [&](std::size_t i) { return operands[i].empty() ? 0 : operands[i][axis]; };
    const int inner = axes.rank - 1;
    bool continues = inner >= 0;
    for (std::size_t i = 0; continues && i < operands.size(); ++i) {
      continues = stride(i) == std::int64_t{axes.strides[inner][i]} * axes.extents[inner].value;
    }
    if (continues) {
      axes.extents[inner] = divisor(axes.extents[inner].value * shape[axis]);
      continue;
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      axes.strides[axes.rank][i] = static_cast<int>(stride(i));
    }
    axes.extents[axes.rank++] = divisor(shape[axis]);
  }
  return axes;
}

bool has_vectors(const Axes& axes, std::size_t operand, std::int64_t offset) {
  if (axes.rank == 0 || axes.strides[0][operand] != 1) return false;
  std::int64_t common = std::gcd(offset, axes.extents[0].value);
  for (int axis = 1; axis < axes.rank; ++axis)
    common = std::gcd(common, axes.strides[axis][operand]);
  return common % 4 == 0;
}

void widen(Axes& axes, int lanes) {
  axes.count /= lanes;
  axes.extents[0] = divisor(axes.extents[0].value / lanes);
  for (int& stride : axes.strides[0]) stride *= lanes;
}

void tile_for(Axes& axes, std::size_t operand) {
  int across = 1;
  while (across < axes.rank && axes.strides[across][operand] != 1) ++across;
  if (across >= axes.rank || axes.rank + 2 > max_axes || axes.strides[0][operand] <= 4) return;
  const auto side = [&](int axis, int most) {
    const int extent = axes.extents[axis].value;
    while (extent % most != 0) --most;
    return most;
  };
  const int sides[] = {side(0, 8), side(across, 64)};
  if (sides[0] < 4 || sides[1] < 4) return;

  const Axes plain = axes;
  axes.rank = 0;
  const auto add = [&](int axis, int extent, int step) {
    if (extent == 1) return;
    for (int i = 0; i < max_operands; ++i)
      axes.strides[axes.rank][i] = plain.strides[axis][i] * step;
    axes.extents[axes.rank++] = divisor(extent);
  };
  add(0, sides[0], 1);
  add(across, sides[1], 1);
  for (int axis = 0; axis < plain.rank; ++axis) {
    const int step = axis == 0 ? sides[0] : axis == across ? sides[1] : 1;
    add(axis, plain.extents[axis].value / step, step);
  }
}

}  // namespace backplane::vulkan
