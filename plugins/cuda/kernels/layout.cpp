#include "kernels/layout.hpp"

#include <cstdlib>

namespace backplane::cuda {

Order row_major(std::size_t rank) {
  Order order;
  while (order.size() < rank) order.push_back(static_cast<std::int64_t>(order.size()));
  return order;
}

Order channels_last(std::size_t rank) {
  Order order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Layout Layout::dense(bp_element element, const Shape& shape, const Order& order) {
  Layout layout{element, shape, shape};
  std::int64_t stride = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    layout.strides[order[i]] = stride;
    stride *= shape[order[i]];
  }
  return layout;
}

std::int64_t Layout::span_bytes() const {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return (last + 1) * element_bytes();
}

Order Layout::order() const {
  // Axes that say nothing about the order keep their places.
  const auto moves = [&](std::int64_t axis) { return shape[axis] > 1 && strides[axis] != 0; };
  Order order = row_major(rank());
  Order moving;
  for (const std::int64_t axis : order) {
    if (moves(axis)) moving.push_back(axis);
  }
  std::stable_sort(moving.begin(), moving.end(), [&](std::int64_t a, std::int64_t b) {
    return std::abs(strides[a]) > std::abs(strides[b]);
  });
  std::size_t next = 0;
  for (std::int64_t& axis : order) {
    if (moves(axis)) axis = moving[next++];
  }
  return order;
}

bool Layout::is_dense(const Order& in) const { return lies_like(dense(element, shape, in)); }

bool Layout::lies_like(const Layout& other) const {
  if (shape != other.shape) return false;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

bool Layout::has_aligned_rows() const {
  if (shape.empty() || (shape.back() > 1 && strides.back() != 1)) return false;
  for (std::size_t axis = 0; axis + 1 < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] * element_bytes() % vector_bytes != 0) return false;
  }
  return true;
}

bool Layout::is_broadcast() const {
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

void Layout::transpose(Ints axes) {
  const Layout old = *this;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    shape[axis] = old.shape[axes[axis]];
    strides[axis] = old.strides[axes[axis]];
  }
}

void Layout::broadcast(const Shape& to) {
  Shape spread = Shape::filled(to.size(), 0);
  const std::size_t added = to.size() - rank();
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1) spread[added + axis] = strides[axis];
  }
  shape = to;
  strides = spread;
}

bool Layout::reshape(const Shape& to) {
  Shape result = to;
  std::size_t axis = rank();
  // What is left of a run of old axes that lie evenly in memory, and the stride of its next part.
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t target = to.size(); target-- > 0;) {
    while (left % to[target] != 0) {
      if (shape[--axis] == 1) continue;
      if (left == 1) stride = strides[axis];
      if (strides[axis] != stride * left) return false;
      left *= shape[axis];
    }
    result[target] = stride;
    stride *= to[target];
    left /= to[target];
  }
  shape = to;
  strides = result;
  return true;
}

std::string to_string(const Layout& layout) {
  if (!layout) return "none";
  return concat(element_name(layout.element), layout.shape, "/", layout.strides);
}

std::vector<Axis> merge_axes(const Shape& shape, Span<const Shape> strides) {
  const Order order = Layout{BP_F32, shape, strides[0]}.order();
  std::vector<Axis> axes;
  for (std::size_t i = order.size(); i-- > 0;) {
    Axis axis{shape[order[i]], {}};
    if (axis.extent == 1) continue;
    bool continues = !axes.empty();
    for (std::size_t tensor = 0; tensor < strides.size(); ++tensor) {
      axis.strides.push_back(strides[tensor][order[i]]);
      continues =
          continues && axis.strides[tensor] == axes.back().strides[tensor] * axes.back().extent;
    }
    if (continues) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(std::move(axis));
    }
  }
  if (axes.empty()) axes.push_back({1, std::vector<std::int64_t>(strides.size())});
  return axes;
}

}  // namespace backplane::cuda
