#include "planner/view.hpp"

#include <cstdlib>

namespace backplane::cpu {

Axes& Axes::append(Index extent, Index stride) {
  if (extent == 1) return *this;
  if (!extents_.empty() && strides_.back() == extent * stride) {
    extents_[extents_.size() - 1] *= extent;
    strides_[strides_.size() - 1] = stride;
  } else {
    extents_.push_back(extent);
    strides_.push_back(stride);
  }
  return *this;
}

void Axes::list_offsets(Range positions, Index* offsets) const {
  const Index length = run_length(), stride = run_stride();
  for (Index position = positions.begin; position < positions.end;) {
    const Index end = std::min(positions.end, position - position % length + length);
    for (Index at = offset(position); position < end; ++position, at += stride) *offsets++ = at;
  }
}

View View::transposed(Ints axes) const {
  View view = *this;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    view.shape[axis] = shape[axes[axis]];
    view.strides[axis] = strides[axes[axis]];
  }
  return view;
}

View View::swapped(std::size_t first, std::size_t second) const {
  View view = *this;
  std::swap(view.shape[first], view.shape[second]);
  std::swap(view.strides[first], view.strides[second]);
  return view;
}

View View::narrowed(std::size_t axis, Index start, Index extent, Index step) const {
  View view = *this;
  view.offset += start * strides[axis];
  view.shape[axis] = extent;
  // The step of a single element is never taken, and may be huge.
  if (extent > 1) view.strides[axis] *= step;
  return view;
}

View View::sliced(Ints starts, Ints extents, Ints steps) const {
  View view = *this;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    view = view.narrowed(axis, starts[axis], extents[axis], steps[axis]);
  }
  return view;
}

View View::broadcast(const Shape& to) const {
  View view{storage, element, offset, to, Shape::filled(to.size(), 0)};
  const std::size_t added = to.size() - rank();
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) view.strides[added + axis] = strides[axis];
  }
  return view;
}

std::optional<View> View::reshaped(const Shape& to) const {
  // The new axes must divide the evenly spaced stretches of the old ones among them.
  const Axes stretches = axes(0, rank());
  View view{storage, element, offset, to, Shape::filled(to.size(), 0)};
  std::size_t next = stretches.extents().size();
  Index left = 1, stride = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    if (left == 1 && to[axis] != 1) {
      left = stretches.extents()[--next];
      stride = stretches.strides()[next];
    }
    if (left % to[axis] != 0) return std::nullopt;
    view.strides[axis] = stride;
    stride *= to[axis];
    left /= to[axis];
  }
  return view;
}

Axes View::axes(std::size_t first, std::size_t end) const {
  Axes result;
  for (std::size_t axis = first; axis < end; ++axis) result.append(shape[axis], strides[axis]);
  return result;
}

Axes View::axes_without(std::size_t axis) const { return narrowed(axis, 0, 1).axes(0, rank()); }

Shape View::order() const {
  // Axes of extent 1 and broadcast ones say nothing about the layout, and keep their places.
  const auto counts = [this](std::size_t axis) { return shape[axis] != 1 && strides[axis] != 0; };
  Shape result = row_major(rank());
  for (std::size_t outer = 0; outer < rank(); ++outer) {
    for (std::size_t inner = outer + 1; inner < rank(); ++inner) {
      if (counts(outer) && counts(inner) &&
          std::abs(strides[result[outer]]) < std::abs(strides[result[inner]])) {
        std::swap(result[outer], result[inner]);
      }
    }
  }
  return result;
}

bool View::is_dense(const Shape& order) const {
  Index expected = 1;
  for (std::size_t place = rank(); place-- > 0;) {
    const Index axis = order[place];
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

bool View::is_laid_out_as(const View& other) const {
  return shape == other.shape && axes(0, rank()) == other.axes(0, rank());
}

Shape row_major(std::size_t rank) {
  Shape order;
  while (order.size() < rank) order.push_back(static_cast<Index>(order.size()));
  return order;
}

Shape with_innermost(std::size_t rank, std::size_t axis) {
  Shape order = row_major(rank);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

}  // namespace backplane::cpu
