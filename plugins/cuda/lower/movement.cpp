// The operators that make, move and pick values.
#include "lower/lowering.hpp"

namespace backplane::cuda {
namespace {

std::size_t axis_of(NodeView node) { return static_cast<std::size_t>(node.integer(BP_ATTR_AXIS)); }

void gather(Lowering& lowering, const View& x, const View& indices, std::size_t axis,
            const View& y) {
  lowering.emit("gather", {x, indices}, {y}, [axis](const LaunchContext& context, Tensors t) {
    kernels::gather(context, t[0], t[1], axis, t[2]);
  });
}

/// Whether the transposes and reshapes that follow the tensor need no copy, if it lies like that.
bool leads_to_views(const Lowering& lowering, std::uint32_t tensor, const Order& order) {
  std::optional<View> view =
      View{Layout::dense(BP_F32, lowering.graph().type(tensor).shape, order)};
  for (auto next = lowering.sole_reader(tensor); next && view;
       next = lowering.sole_reader(next->outputs()[0])) {
    if (next->op() != BP_OP_RESHAPE && next->op() != BP_OP_TRANSPOSE) break;
    view = next->op() == BP_OP_RESHAPE ? view->reshaped(next->output_type().shape)
                                       : view->transposed(next->ints(BP_ATTR_AXES));
  }
  return view.has_value();
}

/// Its parts are copied anyway, so a concatenation may move its axis inwards to save a later copy,
/// as when the gradients of queries, keys and values are joined.
Order order_of_concat(const Lowering& lowering, NodeView node, const View& largest) {
  const std::uint32_t tensor = node.outputs()[0];
  const Order natural = lowering.order_for(tensor, largest);
  if (lowering.is_output(tensor) || lowering.reaches(tensor).convolution) return natural;
  Order order = natural;
  auto place = static_cast<std::size_t>(std::ranges::find(order, node.integer(BP_ATTR_AXIS)) -
                                        order.begin());
  for (; !leads_to_views(lowering, tensor, order); ++place) {
    if (place + 2 >= order.size()) return natural;
    std::swap(order[place], order[place + 1]);
  }
  return order;
}

}  // namespace

void lower_iota(Lowering& lowering, NodeView node) {
  const Shape shape = node.output_type().shape;
  Shape line = Shape::filled(shape.size(), 1);
  line[axis_of(node)] = shape[axis_of(node)];
  const View y = lowering.allocate(BP_I64, line);
  lowering.emit("iota", {}, {y},
                [](const LaunchContext& context, Tensors t) { kernels::iota(context, t[0]); });
  lowering.define(node.outputs()[0], y.broadcast(shape));
}

void lower_random(Lowering& lowering, NodeView node) {
  const View y = lowering.allocate(BP_F32, node.output_type().shape);
  const auto sequence = static_cast<std::uint32_t>(node.integer(BP_ATTR_STREAM));
  lowering.emit("random", {lowering.operand(node, 0)}, {y},
                [sequence](const LaunchContext& context, Tensors t) {
                  kernels::random(context, t[0], sequence, t[1]);
                });
  lowering.define(node.outputs()[0], y);
}

void lower_reshape(Lowering& lowering, NodeView node) {
  const std::uint32_t tensor = node.outputs()[0];
  const View x = lowering.operand(node, 0);
  const bp_element element =
      lowering.is_constant(x) ? x.element : lowering.stored(tensor, lowering.is_narrowed(x));
  const Shape shape = node.output_type().shape;
  if (lower_group_norm(lowering, node)) return;
  // After a pixel or channel shuffle, the one copy can also put the channels last.
  const Order order = channels_last(shape.size());
  if (lowering.reaches(tensor).convolution && !lowering.is_output(tensor) &&
      !lowering.is_constant(x) && View{Layout::dense(element, shape, order)}.reshaped(x.shape)) {
    const View y = lowering.allocate(element, shape, order);
    lowering.copy(x, lowering.reshaped(y, x.shape));
    return lowering.define(tensor, y);
  }
  lowering.define(tensor, lowering.reshaped(x, shape, element));
}

void lower_bitcast(Lowering& lowering, NodeView node) {
  View x = lowering.operand(node, 0);
  const bp_element declared = node.input_type(0).element;
  if (x.element != declared) x = lowering.arranged(x, declared, x.order());
  x.element = node.output_type().element;
  lowering.define(node.outputs()[0], x);
}

void lower_concat(Lowering& lowering, NodeView node) {
  const std::uint32_t tensor = node.outputs()[0];
  const View largest = lowering.largest_operand(node);
  const auto fits = [&](std::uint32_t part) { return lowering.fits_f16(lowering.view(part)); };
  const bool all_fit = lowering.is_narrowed(largest) && std::ranges::all_of(node.inputs(), fits);
  lowering.concatenate(node, lowering.stored(tensor, all_fit),
                       order_of_concat(lowering, node, largest));
}

void lower_pad(Lowering& lowering, NodeView node) {
  if (lower_resampling(lowering, node)) return;
  const View x = lowering.operand(node, 0);
  const auto& value = lowering.number(node.inputs()[1]);
  const bool fits_f16 = lowering.is_narrowed(x) && value && value->real == 0;
  const View y = lowering.result(node, lowering.order_for(node.outputs()[0], x), fits_f16);
  if (value) {
    lowering.fill(*value, y);
  } else {
    lowering.copy(lowering.operand(node, 1).broadcast(y.shape), y);
  }
  lowering.copy(x, y.sliced(node.ints(BP_ATTR_STARTS), x.shape, node.ints(BP_ATTR_STRIDES)));
}

void lower_gather(Lowering& lowering, NodeView node) {
  if (lower_resampling(lowering, node)) return;
  View x = lowering.operand(node, 0);
  const View indices = lowering.operand(node, 1);
  const std::size_t axis = axis_of(node);
  // A table of embeddings is a weight like any other.
  constexpr std::int64_t large_table = 1 << 16;
  if (lowering.narrow() != BP_F32 && x.rank() == 2 && x.count() >= large_table &&
      lowering.is_weight(x) && x.element == BP_F32 && lowering.fits_f16(x)) {
    x = lowering.arranged(x, lowering.narrow());
  }

  // With all the indices on one axis, this is GATHER_ELEMENTS.
  Shape shape = x.shape;
  Shape line = Shape::filled(x.rank(), 1);
  shape[axis] = line[axis] = indices.count();
  const std::uint32_t tensor = node.outputs()[0];
  const bool keeps_order = indices.rank() == 1 && !lowering.is_output(tensor);
  const View y = lowering.allocate(lowering.stored(tensor, lowering.is_narrowed(x)), shape,
                                   keeps_order ? x.order() : row_major(x.rank()));
  gather(lowering, x, lowering.reshaped(indices, line).broadcast(shape), axis, y);
  lowering.define(tensor, lowering.reshaped(y, node.output_type().shape));
}

void lower_gather_elements(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  const View indices = lowering.operand(node, 1);
  gather(lowering, x, indices, axis_of(node),
         lowering.result(node, row_major(x.rank()), lowering.is_narrowed(x)));
}

void lower_scatter(Lowering& lowering, NodeView node) {
  const TensorType type = node.output_type();
  // Atomic operations need whole words, and 16-bit sums would lose their small terms.
  const View y = lowering.allocate(compute_element(type.element), type.shape);
  lowering.copy(lowering.operand(node, 0), y);
  const auto combine = static_cast<int>(node.integer(BP_ATTR_COMBINE));
  lowering.emit("scatter", {lowering.operand(node, 1), lowering.operand(node, 2)}, {y},
                [axis = axis_of(node), combine](const LaunchContext& context, Tensors t) {
                  kernels::scatter(context, t[0], t[1], axis, combine, t[2]);
                });
  lowering.define(node.outputs()[0], lowering.arranged(y, type.element));
}

}  // namespace backplane::cuda
