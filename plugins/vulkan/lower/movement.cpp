// The operators that make, move and pick values.
#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

/// The view's strides, but for the one along the axis, which an index takes the place of.
Shape strides_beside(const View& view, std::size_t axis) {
  Shape strides = view.strides;
  strides[axis] = 0;
  return strides;
}

/// The type in which a scatter combines values: atomic operations need whole words, and 16-bit sums
/// would lose their small terms.
bp_element combined_in(bp_element element) {
  if (bp_element_size(element) >= 4) return element;
  return is_float(element) ? BP_F32 : BP_I32;
}

void emit_scatter(Lowering& lowering, const View& indices, const View& updates, std::size_t axis,
                  std::int64_t combine, const View& y) {
  const bool replaces = combine == BP_COMBINE_REPLACE;
  const bool takes_lines = !replaces && y.element_size() == 8;
  Shape shape = indices.shape;
  if (takes_lines) shape[axis] = 1;
  const IndexingParameters p{walk(shape, row_major(shape.size()),
                                  {indices.strides, updates.strides, strides_beside(y, axis)}),
                             static_cast<int>(y.shape[axis]),
                             static_cast<int>(y.strides[axis]),
                             static_cast<int>(takes_lines ? indices.shape[axis] : 1),
                             static_cast<int>(indices.strides[axis]),
                             static_cast<int>(updates.strides[axis])};
  const bp_element type = replaces ? as_bits(y.element) : y.element;
  lowering.emit("scatter", {indices, updates}, y,
                Dispatch(shader_for("scatter", type),
                         {type, replaces ? type : updates.element, indices.element, combine}, p)
                    .for_each(p.axes.count, std::int64_t{4} * p.line_length));
}

}  // namespace

void emit_gather(Lowering& lowering, const View& x, const View& indices, std::size_t axis,
                 const View& y) {
  IndexingParameters p{};
  p.axes = walk(y.shape, y.order(), {strides_beside(x, axis), indices.strides, y.strides});
  p.extent = static_cast<int>(x.shape[axis]);
  p.stride = static_cast<int>(x.strides[axis]);
  const bool is_wide = has_vectors(p.axes, 0, x.offset) && p.stride % 4 == 0 &&
                       p.axes.strides[0][1] == 0 && has_vectors(p.axes, 2, y.offset);
  if (is_wide) widen(p.axes);
  lowering.emit("gather", {x, indices}, y,
                Dispatch("gather", {as_bits(y.element), indices.element, is_wide}, p)
                    .for_each(p.axes.count, 8));
}

void lower_iota(Lowering& lowering, NodeView node) {
  const Shape shape = node.output_type().shape;
  Shape line = Shape::filled(shape.size(), 1);
  line[axis_of(node)] = shape[axis_of(node)];
  const View y = lowering.allocate(BP_I64, line);
  const SourceParameters p{static_cast<int>(y.count()), 0};
  lowering.emit("iota", {View{}}, y, Dispatch("source", {node.op()}, p).for_each(p.count));
  lowering.define(node.outputs()[0], y.broadcast(shape));
}

void lower_random(Lowering& lowering, NodeView node) {
  const View key = lowering.dense(lowering.operand(node, 0));
  const View y = lowering.allocate(BP_F32, node.output_type().shape);
  const SourceParameters p{static_cast<int>(y.count()),
                           static_cast<uint>(node.integer(BP_ATTR_STREAM))};
  lowering.emit("random", {key}, y,
                Dispatch("source", {node.op()}, p).for_each(divide_up(p.count, 4), 8));
  lowering.define(node.outputs()[0], y);
}

void lower_reshape(Lowering& lowering, NodeView node) {
  const std::uint32_t tensor = node.outputs()[0];
  const View x = lowering.operand(node, 0);
  const bp_element element =
      lowering.is_constant(x) ? x.element : lowering.stored(tensor, lowering.is_narrowed(x));
  // If it only joins axes, as a shuffle of pixels or channels does, the result may lie in any
  // order.
  const Shape shape = node.output_type().shape;
  const Order order = lowering.order_for(tensor, row_major(shape.size()));
  const View wanted{Layout::dense(element, shape, order)};
  if (!lowering.is_constant(x) && order != row_major(shape.size()) && wanted.reshaped(x.shape)) {
    const View y = lowering.allocate(element, shape, order);
    lowering.copy(x, y.reshaped(x.shape).value());
    return lowering.define(tensor, y);
  }
  lowering.define(tensor, lowering.reshaped(lowering.arranged(x, element), shape));
}

void lower_bitcast(Lowering& lowering, NodeView node) {
  View bits = lowering.operand(node, 0);
  if (const bp_element declared = node.input_type(0).element; bits.element != declared) {
    bits = lowering.arranged(bits, declared);
  }
  bits.element = node.output_type().element;
  lowering.define(node.outputs()[0], bits);
}

void lower_concat(Lowering& lowering, NodeView node) {
  const std::uint32_t tensor = node.outputs()[0];
  const View largest = lowering.largest_operand(node);
  const auto fits = [&](std::uint32_t part) { return lowering.fits_f16(part); };
  const bool is_narrow = lowering.is_narrowed(largest) && std::ranges::all_of(node.inputs(), fits);
  lowering.concatenate(node, lowering.stored(tensor, is_narrow),
                       lowering.order_for(tensor, largest.order()));
}

void lower_pad(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  const std::optional<Number> value = lowering.number(node.inputs()[1]);
  const View y = lowering.result(node, x.order(),
                                 lowering.is_narrowed(x) && lowering.fits_f16(node.inputs()[1]));
  value ? lowering.fill(*value, y) : lowering.copy(lowering.operand(node, 1).broadcast(y.shape), y);
  lowering.copy(x, y.sliced(node.ints(BP_ATTR_STARTS), x.shape, node.ints(BP_ATTR_STRIDES)));
}

void lower_gather(Lowering& lowering, NodeView node) {
  if (lower_resampling(lowering, node)) return;
  View x = lowering.operand(node, 0);
  const View indices = lowering.operand(node, 1);
  const std::uint32_t tensor = node.outputs()[0];
  // A table of embeddings is narrowed like any weight, and may be the same as the last layer's.
  if (lowering.narrows() && x.element == BP_F32 && x.rank() == 2 && x.count() >= 1 << 16 &&
      lowering.is_weight(x) && lowering.fits_f16(node.inputs()[0])) {
    x = lowering.arranged(x, BP_F16);
  }
  Shape line = Shape::filled(x.rank(), 1), shape = x.shape;
  line[axis_of(node)] = shape[axis_of(node)] = indices.count();
  const View picks = lowering.reshaped(indices, line).broadcast(shape);
  const bool keeps_order = indices.rank() == 1 && !lowering.is_output(tensor);
  const View y = lowering.allocate(x.element, shape, keeps_order ? x.order() : row_major(x.rank()));
  emit_gather(lowering, x, picks, axis_of(node), y);
  lowering.define(tensor, lowering.reshaped(y, node.output_type().shape));
}

void lower_gather_elements(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0), indices = lowering.operand(node, 1);
  const View y = lowering.allocate(x.element, indices.shape);
  emit_gather(lowering, x, indices, axis_of(node), y);
  lowering.define(node.outputs()[0], y);
}

void lower_scatter(Lowering& lowering, NodeView node) {
  const TensorType type = node.output_type();
  const std::int64_t combine = node.integer(BP_ATTR_COMBINE);
  const bp_element element =
      combine == BP_COMBINE_REPLACE ? type.element : combined_in(type.element);
  const View indices = lowering.operand(node, 1);
  View updates = lowering.operand(node, 2), y;
  if (combine == BP_COMBINE_REPLACE && updates.element != element)
    updates = lowering.arranged(updates, element);
  if (element == type.element) {
    y = lowering.modifiable(node, element);
  } else {
    y = lowering.allocate(element, type.shape);
    lowering.copy(lowering.operand(node, 0), y);
  }
  // One thread's line has to end in good time.
  const std::size_t axis = axis_of(node);
  const std::int64_t length = indices.shape[axis];
  const std::int64_t stretch =
      combine != BP_COMBINE_REPLACE && y.element_size() == 8 ? 1 << 14 : length;
  for (std::int64_t first = 0; first < length; first += stretch) {
    const std::int64_t count = std::min(stretch, length - first);
    emit_scatter(lowering, indices.narrowed(axis, first, count),
                 updates.narrowed(axis, first, count), axis, combine, y);
  }
  lowering.define(node.outputs()[0], lowering.arranged(y, type.element));
}

}  // namespace backplane::vulkan
