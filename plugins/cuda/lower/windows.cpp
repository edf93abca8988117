// Convolutions and pools.
#include "lower/products.hpp"

namespace backplane::cuda {
namespace {

Window window_of(NodeView node, Ints size) {
  const Ints pads = node.ints(BP_ATTR_PADS);
  return {size, node.ints(BP_ATTR_STRIDES), pads.first(size.size()), pads.subspan(size.size()),
          node.ints(BP_ATTR_DILATIONS)};
}

/// cuDNN wants two spatial axes at least, so a line becomes an image of one row.
Shape as_image(const Shape& shape) {
  return shape.size() > 3 ? shape : Shape{shape[0], shape[1], 1, shape[2]};
}

View image_operand(Lowering& lowering, NodeView node, std::size_t position) {
  const View view = lowering.operand(node, position);
  return lowering.reshaped(view, as_image(view.shape));
}

Product convolution(NodeView node, const Shape& filters) {
  Product product;
  product.op = node.op();
  product.groups = node.integer(BP_ATTR_GROUPS);
  Window& window = product.window = window_of(node, Ints(filters).subspan(2));
  if (window.size.size() == 1) {
    window = {{1, window.size[0]},
              {1, window.strides[0]},
              {0, window.pads_before[0]},
              {0, window.pads_after[0]},
              {1, window.dilations[0]}};
  }
  return product;
}

/// Tensor cores read channels by the vector, and a picture has three. So channels are padded, and
/// where they are few, the pixels within one stride are stacked as channels first. A convolution
/// that cuts a picture into patches thereby becomes a matrix product.
void fold(Lowering& lowering, bp_element element, const Shape& result, Window& window, View& x,
          View& w) {
  const std::int64_t channels = x.shape[1];
  Shape block{1, 1};
  Shape input = x.shape, filters = w.shape;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    if (channels < 8 && window.dilations[axis] == 1 && window.strides[axis] <= window.size[axis]) {
      block[axis] = std::exchange(window.strides[axis], 1);
    }
    filters[2 + axis] = window.size[axis] = divide_up(window.size[axis], block[axis]);
    input[2 + axis] = (result[2 + axis] - 1) * window.strides[axis] +
                      (window.size[axis] - 1) * window.dilations[axis] + 1;
  }
  input[1] = filters[1] = round_up(channels * product(block), row_alignment(lowering, element));
  x = folded(lowering, x, block, window.pads_before, element, input);
  w = folded(lowering, w, block, {0, 0}, element, filters);
  window.pads_before = window.pads_after = {0, 0};
}

}  // namespace

void lower_conv(Lowering& lowering, NodeView node) {
  View x = image_operand(lowering, node, 0), w = image_operand(lowering, node, 1);
  const View bias = lowering.operand(node, 2);
  const bp_element element = lowering.factor_element(node, {x, w, bias});
  const Shape shape = node.output_type().shape;
  const Order order = channels_last(x.rank());
  const View y = lowering.allocate(element, as_image(shape), order);
  Product kind = convolution(node, node.input_type(1).shape);
  if (kind.groups == 1 && x.rank() == 4 && x.shape[1] % row_alignment(lowering, element) != 0) {
    fold(lowering, element, y.shape, kind.window, x, w);
  }
  x = lowering.arranged(x, element, order);
  w = lowering.arranged(w, element, order);
  const Epilogue epilogue = find_epilogue(lowering, node, lowering.reshaped(y, shape), bias);
  emit_product(lowering, kind, x, w, epilogue, y);
  define_result(lowering, epilogue, y);
}

void lower_conv_gradient(Lowering& lowering, NodeView node) {
  View a = image_operand(lowering, node, 0), b = image_operand(lowering, node, 1);
  const bp_element element = lowering.factor_element(node, {a, b});
  const Shape shape = node.output_type().shape;
  const Order order = channels_last(a.rank());
  const View y = lowering.allocate(element, as_image(shape), order);
  a = lowering.arranged(a, element, order);
  b = lowering.arranged(b, element, order);
  const Shape filters = node.op() == BP_OP_CONV_WEIGHT_GRAD ? shape : node.input_type(1).shape;
  emit_product(lowering, convolution(node, filters), a, b, {}, y);
  lowering.define(node.outputs()[0], lowering.reshaped(y, shape));
}

void lower_pool(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  const View y = lowering.result(node, x.order(), lowering.is_narrowed(x));
  const bool count_pads = node.op() == BP_OP_AVG_POOL && node.flag(BP_ATTR_COUNT_PADS);
  lowering.emit("pool", {x}, {y},
                [op = node.op(), window = window_of(node, node.ints(BP_ATTR_WINDOW)), count_pads](
                    const Lane& lane, Tensors t) {
                  kernels::pool(lane, op, window, count_pads, t[0], t[1]);
                });
}

void lower_pool_gradient(Lowering& lowering, NodeView node) {
  const bool is_maximum = node.op() == BP_OP_MAX_POOL_GRAD;
  const View x = is_maximum ? lowering.operand(node, 0) : View{};
  View dy = lowering.operand(node, is_maximum ? 1 : 0);
  const Order order = (is_maximum ? x : dy).order();
  // The kernel is much faster if all three tensors have their channels last.
  if (order == channels_last(order.size())) dy = lowering.arranged(dy, dy.element, order);
  const View dx = lowering.result(node, order, lowering.is_narrowed(dy));
  const bool count_pads = !is_maximum && node.flag(BP_ATTR_COUNT_PADS);
  lowering.emit("pool_gradient", {x, dy}, {dx},
                [window = window_of(node, node.ints(BP_ATTR_WINDOW)), count_pads](const Lane& lane,
                                                                                  Tensors t) {
                  kernels::pool_gradient(lane, window, count_pads, t[0], t[1], t[2]);
                });
}

}  // namespace backplane::cuda
