// Strides, in the form in which shaders walk them.
#pragma once

#include "kernels/dispatch.hpp"

namespace backplane::vulkan {

Divisor divisor(std::int64_t value);

/// Strides under which an element's offset is its position along one axis.
Shape coordinate(std::size_t rank, std::size_t axis);

/// The greatest number of elements by which the view's start and all its lines along the axis are
/// aligned, and which divides their length. It is 1 if they are not contiguous.
std::int64_t granule(const View& view, std::size_t axis);

/// Goes through a shape in that order. Axes that lie evenly in every operand become one. An operand
/// is given by its strides, which are empty if it is absent.
Axes walk(const Shape& shape, const Order& order, Span<const Shape> operands);

/// Whether the operand's elements can be taken four at a time along the innermost axis.
bool has_vectors(const Axes& axes, std::size_t operand, std::int64_t offset);
/// Makes each position stand for several along the innermost axis.
void widen(Axes& axes, int lanes = 4);
/// If the operand is contiguous along another axis than the innermost, makes the walk go through
/// tiles of the two, so that neighbouring threads share cache lines of each operand.
void tile_for(Axes& axes, std::size_t operand);

}  // namespace backplane::vulkan
