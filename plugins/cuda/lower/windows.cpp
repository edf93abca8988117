// Convolutions and pools.
#include "lower/gemm.hpp"

namespace backplane::cuda {
namespace {

Window window_of(NodeView node, Ints size) {
  const Ints pads = node.ints(BP_ATTR_PADS);
  return {size, node.ints(BP_ATTR_STRIDES), pads.first(size.size()), pads.subspan(size.size()),
          node.ints(BP_ATTR_DILATIONS)};
}

/// Whether a whole window is so few values that each can be written out as one pixel's channels.
bool is_tiny(const Window& window, std::int64_t channels) {
  return channels * product(window.size) <= 32 && window.dilations == Shape{1, 1};
}

/// Tensor cores read channels by the vector, and a picture has three. So the channels are padded,
/// and where they are few, a block of pixels is first stacked as channels. A convolution that cuts
/// a picture into patches thereby becomes a matrix product.
struct Im2col {
  Window block;   ///< As it moves over the input.
  Window window;  ///< As it then moves over the blocks.
  Shape shape;    ///< Of the stacked input.
};

/// The blocks fill the window exactly: a weight of zero would spread a NaN from outside it.
std::optional<Im2col> find_im2col(const Lowering& lowering, const Gemm& kind, const View& x,
                                  bp_element element, const Shape& result) {
  const std::int64_t channels = x.shape[1], alignment = row_alignment(lowering, element);
  if (kind.groups != 1 || x.rank() != 4 || channels % alignment == 0) return std::nullopt;
  Window block = Window::tiling(), window = kind.window;
  Shape shape = x.shape;
  block.pads_before = std::exchange(window.pads_before, {0, 0});
  window.pads_after = {0, 0};
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const std::int64_t size = window.size[axis], stride = window.strides[axis];
    const bool is_narrow = channels < 8 && window.dilations[axis] == 1;
    const bool takes_strides = is_narrow && size % stride == 0;
    const bool takes_all = is_tiny(kind.window, channels) ||
                           (is_narrow && !takes_strides && axis == 1 && channels * size <= 64);
    if (takes_all || takes_strides) {
      block.strides[axis] = std::exchange(window.strides[axis], 1);
      block.size[axis] = takes_all ? size : stride;
      window.size[axis] /= block.size[axis];
    }
    shape[2 + axis] = (result[2 + axis] - 1) * window.strides[axis] +
                      (window.size[axis] - 1) * window.dilations[axis] + 1;
  }
  shape[1] = round_up(channels * product(block.size), alignment);
  if (product(shape) > max_elements) return std::nullopt;
  return Im2col{block, window, shape};
}

/// Some of cuDNN's engines take the padding after an axis to be that before it, and say nothing. So
/// the window keeps only what both sides have, and the rest becomes a margin of the input.
class Margin {
 public:
  Margin(Window& window, const Shape& input) : inner_(input), outer_(input), starts_(window.size) {
    for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
      std::int64_t& before = window.pads_before[axis];
      std::int64_t& after = window.pads_after[axis];
      const std::int64_t room =
          input[2 + axis] + before - (window.size[axis] - 1) * window.dilations[axis] - 1;
      const std::int64_t stride = window.strides[axis];
      if (room + before >= 0 && (room + before) / stride == (room + after) / stride) after = before;
      const std::int64_t common = std::min(before, after);
      starts_[axis] = before - common;
      outer_[2 + axis] += before + after - 2 * common;
      before = after = common;
    }
  }

  const Shape& outer() const { return outer_; }

  View inside(View whole) const {
    for (std::size_t axis = 0; axis < starts_.size(); ++axis) {
      whole = whole.narrowed(2 + axis, starts_[axis], inner_[2 + axis]);
    }
    return whole;
  }

  /// The input within its margin, as a Gemm takes it.
  View around(Lowering& lowering, const View& x, bp_element element) const {
    const Order order = channels_last(x.rank());
    if (inner_ == outer_) return lowering.arranged(x, element, order);
    const View whole = lowering.allocate(element, outer_, order);
    lowering.fill({}, whole);
    lowering.copy(x, inside(whole));
    return whole;
  }

 private:
  Shape inner_, outer_, starts_;
};

/// With each window written out, the gradient is dy' times those rows. That is one very long sum
/// for each of a few weights, so it is cut into a batch of short ones.
View tiny_weight_gradient(Lowering& lowering, const Im2col& im2col, View x, const View& dy,
                          const Shape& filters) {
  x = folded(lowering, x, im2col.block, dy.element, im2col.shape);
  const std::int64_t pixels = dy.count() / dy.shape[1];
  std::int64_t parts = std::clamp<std::int64_t>(pixels / 128, 1, 256);
  while (pixels % parts != 0) --parts;
  const auto by_pixel = [&](const View& images) {
    return lowering.reshaped(images.transposed(channels_last(4)),
                             {parts, pixels / parts, images.shape[1]});
  };
  const View partial = lowering.allocate(BP_F32, {parts, filters[0], x.shape[1]});
  emit_batched_matmul(lowering, by_pixel(dy).swapped(1, 2), by_pixel(x), dy.element, {}, partial);
  const View rows = lowering.allocate(BP_F32, {1, filters[0], x.shape[1]});
  emit_reduction(lowering, BP_OP_REDUCE_SUM, partial, rows);
  return lowering
      .reshaped(rows.narrowed(2, 0, product(filters) / filters[0]),
                {filters[0], filters[2], filters[3], filters[1]})
      .transposed({0, 3, 1, 2});
}

bool is_depthwise(const Gemm& kind, const View& x, const Layout& y) {
  return compute_element(y.element) == BP_F32 && kind.groups > 1 && x.shape[1] == kind.groups &&
         x.count() / kind.groups * round_up(y.shape[1], 8) <= max_elements;
}

/// With zeros for more filters, and with its axes nested in that order.
View with_filters(Lowering& lowering, const View& w, std::int64_t filters, bp_element element,
                  const Order& order) {
  if (!w || w.shape[0] == filters) return w ? lowering.arranged(w, element, order) : w;
  const View nested = w.transposed(order);
  Shape shape = w.shape;
  shape[0] = filters;
  const View whole{Layout::dense(element, shape, order)};
  const View padded = stacked(lowering, {nested}, {0}, element, whole.transposed(order).shape);
  return {whole, padded.storage, padded.offset};
}

/// Channels that do not fill a vector are computed with the rest of it, whatever that holds.
void emit_depthwise(Lowering& lowering, NodeView node, const Window& window, View x, const View& w,
                    Layout sums) {
  const std::int64_t channels = sums.shape[1],
                     padded = round_up(channels, kernels::depthwise_channels);
  const Order order = channels_last(x.rank());
  const Shape shape = node.output_type().shape;
  const Epilogue found =
      find_epilogue(lowering, node, Layout::dense(sums.element, shape, channels_last(shape.size())),
                    lowering.operand(node, 2), padded != channels);
  const Epilogue epilogue = with_own_activation(lowering, found, sums.element).value_or(found);
  if (padded != x.shape[1]) {
    Shape wider = x.shape;
    sums.shape[1] = wider[1] = padded;
    const View whole = lowering.allocate(sums.element, wider, order);
    // A channel is repeated for each of its filters.
    View from = x, to = whole;
    from.shape.push_back(channels / x.shape[1]);
    from.strides.push_back(0);
    to.shape = from.shape;
    to.strides.push_back(1);
    to.strides[1] = from.shape.back();
    lowering.copy(from, to);
    x = whole;
  }
  const View y = lowering.allocate(sums.element, sums.shape, order);
  lowering.emit(
      "depthwise",
      {lowering.arranged(x, y.element, order),
       with_filters(lowering, w, padded, BP_F32, kit::with_innermost(w.rank(), 0)),
       with_filters(lowering, epilogue.bias, padded, BP_F32, {0}), epilogue.residual},
      {y}, [window, activation = epilogue.activation](const LaunchContext& context, Tensors t) {
        kernels::depthwise_conv(context, window, activation, t[0], t[1], t[2], t[3], t[4]);
      });
  define_result(lowering, epilogue, y.narrowed(1, 0, channels));
}

/// A thread would take long over a large window alone. Without padding, the windows are more axes.
bool emit_pool_as_reduction(Lowering& lowering, bp_op op, const Window& window, View x, View y) {
  const Shape none = Shape::filled(window.size.size(), 0);
  if (op == BP_OP_MAX_POOL_INDEX || product(window.size) < 64 || window.pads_before != none ||
      window.pads_after != none || y.count() > max_elements / product(window.size)) {
    return false;
  }
  x.shape = y.shape;
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    x.shape.push_back(window.size[axis]);
    x.strides.push_back(x.strides[2 + axis] * window.dilations[axis]);
    x.strides[2 + axis] *= window.strides[axis];
    y.shape.push_back(1);
    y.strides.push_back(0);
  }
  emit_reduction(lowering, op == BP_OP_MAX_POOL ? BP_OP_REDUCE_MAX : BP_OP_REDUCE_MEAN, x, y);
  return true;
}

/// The node's first input, which is computed now if it was left to this node.
View computed_input(Lowering& lowering, NodeView node) {
  if (const auto left = lowering.prologues.extract(node.inputs()[0]))
    emit_affine(lowering, left.mapped(), left.key(), left.mapped().x.element);
  return image_operand(lowering, node, 0);
}

}  // namespace

Shape as_image(const Shape& shape) {
  return shape.size() > 3 ? shape : Shape{shape[0], shape[1], 1, shape[2]};
}

View image_operand(Lowering& lowering, NodeView node, std::size_t position) {
  const View view = lowering.operand(node, position);
  return lowering.reshaped(view, as_image(view.shape));
}

Gemm convolution(NodeView node, const Shape& filters) {
  Gemm gemm;
  gemm.op = node.op();
  gemm.groups = node.integer(BP_ATTR_GROUPS);
  Window& window = gemm.window = window_of(node, Ints(filters).subspan(2));
  if (window.size.size() == 1) {
    window = {{1, window.size[0]},
              {1, window.strides[0]},
              {0, window.pads_before[0]},
              {0, window.pads_after[0]},
              {1, window.dilations[0]}};
  }
  return gemm;
}

void lower_conv(Lowering& lowering, NodeView node) {
  const auto left = lowering.prologues.find(node.inputs()[0]);
  Affine input =
      left != lowering.prologues.end() ? left->second : Affine{lowering.operand(node, 0)};
  const View x = input.x = lowering.reshaped(input.x, as_image(input.x.shape));
  View w = image_operand(lowering, node, 1);
  const View bias = lowering.operand(node, 2);
  const bp_element element = lowering.factor_element(node, {x, w, bias});
  const Shape shape = node.output_type().shape;
  const Order order = channels_last(x.rank());
  Gemm kind = convolution(node, node.input_type(1).shape);
  Layout sums = Layout::dense(element, as_image(shape), order);
  if (is_depthwise(kind, x, sums))
    return emit_depthwise(lowering, node, kind.window, computed_input(lowering, node), w, sums);

  // Tensor cores also write their channels by the vector.
  Shape padded = sums.shape;
  if (kind.groups == 1 && row_alignment(lowering, element) > 1) padded[1] = round_up(shape[1], 8);
  if (product(padded) <= max_elements) sums = Layout::dense(element, padded, order);
  const bool is_padded = sums.shape[1] != shape[1];
  Epilogue epilogue = find_epilogue(
      lowering, node, Layout::dense(element, shape, channels_last(shape.size())), bias, is_padded);
  if (is_padded) epilogue.bias = with_filters(lowering, epilogue.bias, sums.shape[1], element, {0});
  // cuDNN's precompiled engines fuse nothing without a bias.
  if (!epilogue.bias && !epilogue.nodes.empty())
    epilogue.bias = lowering.zeros(element, sums.shape[1]);
  const Fusion fusion = longest_fusion(lowering, epilogue, element, 1, is_padded);

  if (const auto im2col = find_im2col(lowering, kind, x, element, sums.shape)) {
    kind.window = im2col->window;
    input = {
        folded(lowering, computed_input(lowering, node), im2col->block, element, im2col->shape)};
    w = folded(lowering, w, Window::tiling(im2col->block.size), element,
               {sums.shape[1], input.x.shape[1], kind.window.size[0], kind.window.size[1]});
  }
  w = with_filters(lowering, w, sums.shape[1], element, order);
  // Each attempt asks less of the kernel than the last.
  const auto attempt = [&](const Fusion& wanted) {
    return input.x.element == element && is_aligned(input.x) && has_aligned_pixels(input.x) &&
           emit_whole(lowering, {kind, input, w, sums}, wanted);
  };
  if (lowering.prologues.contains(node.inputs()[0])) {
    if (attempt(fusion)) return;
    input = {computed_input(lowering, node)};
  }
  if (attempt(fusion)) return;
  input.x = lowering.arranged(input.x, element, order);
  if (attempt(fusion)) return;
  input.x = Margin(kind.window, input.x.shape).around(lowering, input.x, element);
  if (attempt({epilogue})) return;
  const View y = lowering.allocate(element, sums.shape, order);
  emit_gemm(lowering, kind, input.x, w, epilogue, y);
  define_result(lowering, epilogue, y.narrowed(1, 0, shape[1]));
}

void lower_conv_input_gradient(Lowering& lowering, NodeView node) {
  View dy = image_operand(lowering, node, 0), w = image_operand(lowering, node, 1);
  const bp_element element = lowering.factor_element(node, {dy, w});
  const Shape shape = node.output_type().shape;
  const Order order = channels_last(dy.rank());
  Gemm kind = convolution(node, node.input_type(1).shape);
  const Margin margin(kind.window, as_image(shape));
  const View dx = lowering.allocate(element, margin.outer(), order);
  dy = lowering.arranged(dy, element, order);
  w = lowering.arranged(w, element, order);
  emit_gemm(lowering, kind, dy, w, {}, dx);
  lowering.define(node.outputs()[0], lowering.reshaped(margin.inside(dx), shape));
}

void lower_conv_weight_gradient(Lowering& lowering, NodeView node) {
  View x = image_operand(lowering, node, 0), dy = image_operand(lowering, node, 1);
  const bp_element element = lowering.factor_element(node, {x, dy});
  const Shape shape = node.output_type().shape;
  const Order order = channels_last(x.rank());
  Gemm kind = convolution(node, shape);
  dy = lowering.arranged(dy, element, order);
  View dw;
  const auto im2col = find_im2col(lowering, kind, x, element, dy.shape);
  if (im2col && is_tiny(kind.window, x.shape[1])) {
    dw = tiny_weight_gradient(lowering, *im2col, x, dy, as_image(shape));
  } else if (im2col && im2col->block.size[0] == 1 && im2col->window.size[1] == 1) {
    // The forward pass has folded each row of the window into the channels.
    const Shape w = as_image(shape);
    kind.window = im2col->window;
    x = folded(lowering, x, im2col->block, element, im2col->shape);
    x = Margin(kind.window, x.shape).around(lowering, x, element);
    const View rows = lowering.allocate(element, {w[0], x.shape[1], w[2], 1}, order);
    emit_gemm(lowering, kind, x, dy, {}, rows);
    dw = lowering.reshaped(rows.narrowed(1, 0, w[3] * w[1]), {w[0], w[3], w[1], w[2]})
             .transposed({0, 2, 3, 1});
  } else {
    x = Margin(kind.window, x.shape).around(lowering, x, element);
    dw = lowering.allocate(element, as_image(shape), order);
    emit_gemm(lowering, kind, x, dy, {}, dw);
  }
  lowering.define(node.outputs()[0], lowering.reshaped(dw, shape));
}

void lower_pool(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  const std::uint32_t tensor = node.outputs()[0];
  const View y = lowering.place(tensor, lowering.stored(tensor, lowering.is_narrowed(x)),
                                lowering.is_output(tensor) ? row_major(x.rank()) : x.order());
  lowering.define(tensor, y);
  const Window window = window_of(node, node.ints(BP_ATTR_WINDOW));
  if (emit_pool_as_reduction(lowering, node.op(), window, x, y)) return;
  const bool count_pads = node.op() == BP_OP_AVG_POOL && node.flag(BP_ATTR_COUNT_PADS);
  lowering.emit("pool", {x}, {y},
                [op = node.op(), window, count_pads](const LaunchContext& context, Tensors t) {
                  kernels::pool(context, op, window, count_pads, t[0], t[1]);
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
  lowering.emit("pool_gradient", {x, dy}, {dx, lowering.workspace(is_maximum ? dy.count() : 0)},
                [window = window_of(node, node.ints(BP_ATTR_WINDOW)), count_pads](
                    const LaunchContext& context, Tensors t) {
                  kernels::pool_gradient(context, window, count_pads, t[0], t[1], t[2], t[3].data);
                });
}

}  // namespace backplane::cuda
