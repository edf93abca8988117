// Convolutions, as implicit GEMMs with the channels last, and pooling.
#include <numeric>

#include "lower/gemm.hpp"

namespace backplane::vulkan {
namespace {

enum class Direction { forward, backward };

/// How the elements of a tensor with the shape `made` reach into `source`. Going backward, those
/// are the forward operator's input and its result.
Window window_of(NodeView node, Ints taps, const View& source, const Shape& made,
                 Direction direction) {
  Window window;
  window.fill({divisor(1), divisor(1), divisor(1), 0, 1, 0, 1, 0});
  if (direction == Direction::backward) {
    for (WindowAxis& axis : window) axis.dilation = -1;
  }
  for (std::size_t i = 0; i < taps.size(); ++i) {
    const auto setting = [&](bp_attr key) { return static_cast<int>(node.ints(key)[i]); };
    const int stride = setting(BP_ATTR_STRIDES), dilation = setting(BP_ATTR_DILATIONS),
              pad = setting(BP_ATTR_PADS);
    WindowAxis& axis = window[window.size() - taps.size() + i];
    axis = {divisor(made[2 + i]),
            divisor(taps[i]),
            divisor(1),
            stride,
            dilation,
            -pad,
            static_cast<int>(source.shape[2 + i]),
            static_cast<int>(source.strides[2 + i])};
    if (direction == Direction::forward) continue;
    axis.divisor = divisor(stride);
    axis.step = 1;
    axis.dilation = -dilation;
    axis.start = pad;
  }
  return window;
}

Ints spatial(const Shape& shape) { return Ints(shape).subspan(2); }

bool is_pointwise(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& axis) {
    return axis.taps.value == 1 && axis.start == 0 && axis.step <= 1 && axis.divisor.value == 1 &&
           axis.positions.value == axis.extent;
  });
}

/// [N, C, ...] as [groups, N and the positions, C / groups], if its layout allows.
std::optional<View> as_rows(const View& view, std::int64_t groups) {
  const std::int64_t channels = view.shape[1];
  const std::optional<View> rows =
      view.transposed(channels_last(view.rank()))
          .reshaped({view.count() / channels, groups, channels / groups});
  return rows ? std::optional(rows->swapped(0, 1)) : std::nullopt;
}

View with_channels_last(Lowering& lowering, const View& view, bp_element element,
                        std::int64_t multiple = 1) {
  const bool is_ready =
      view.element == element && view.is_contiguous_along(1) && granule(view, 1) % multiple == 0;
  return is_ready ? view : lowering.arranged(view, element, channels_last(view.rank()), multiple);
}

/// Makes the windows of x, whose channels are last, the Gemm's a.
void set_im2col(Gemm& gemm, const View& x, std::int64_t groups, const Window& window,
                bool along_k) {
  gemm.window = window;
  gemm.channels = x.shape[1] / groups;
  if (const std::optional<View> rows = as_rows(x, groups); rows && is_pointwise(window)) {
    gemm.a = Factor::of(along_k ? *rows : rows->swapped(1, 2));
    return;
  }
  gemm.a = {x,
            x.rank() == 5 ? operand_im2col_3d : operand_im2col_2d,
            along_k,
            x.strides[0],
            x.strides[1],
            std::gcd(granule(x, 1), gemm.channels),
            {gemm.channels * x.strides[1]}};
}

/// What windows.comp needs beside its input and its result.
struct WindowOptions {
  bp_op op;
  Window window;
  bool counts_pads = false;
  View second = {};  ///< The weights, or the maxima's positions.
  Epilogue epilogue = {};
};

void emit_windows(Lowering& lowering, const char* label, const WindowOptions& options,
                  const View& x, const View& y) {
  const std::size_t rank = y.rank();
  const bool convolves = options.op == BP_OP_CONV;
  const Epilogue& epilogue = options.epilogue;
  std::vector<Shape> strides{Shape::filled(rank, 0), y.strides,
                             convolves ? coordinate(rank, 1) : Shape{}};
  std::copy_n(x.strides.begin(), 2, strides[0].begin());
  strides.resize(8 - rank);
  for (std::size_t axis = 2; axis < rank; ++axis) strides.push_back(coordinate(rank, axis));

  WindowParameters p{walk(y.shape, y.order(), strides),
                     {},
                     static_cast<int>(y.shape[1]),
                     options.counts_pads,
                     activation_parameters(epilogue.activation)};
  std::ranges::copy(options.window, p.window);
  const bool is_wide =
      std::gcd(granule(x, 1), std::gcd(epilogue.bias.offset, epilogue.residual.offset)) % 4 == 0 &&
      granule(y, 1) % 4 == 0 && (options.op != BP_OP_MAX_POOL_INDEX || y.element == BP_I32);
  if (is_wide) widen(p.axes);
  std::int64_t taps = 1;
  for (const WindowAxis& axis : options.window) taps *= axis.taps.value;
  const int row_taps = options.window[2].taps.value;
  lowering.emit(label, {x, options.second, epilogue.bias, epilogue.residual}, y,
                Dispatch(shader_for("windows", x.element),
                         {options.op, x.element, y.element, is_wide,
                          row_taps <= 7 && !lowering.gpu().is_software ? row_taps : 0,
                          options.second.element, epilogue.bias.element, epilogue.residual.element,
                          activation_code(epilogue.activation)},
                         p)
                    .for_each(p.axes.count, taps));
}

/// A convolution's result has its channels last, and may be a part of a concatenation's.
View allocate_result(Lowering& lowering, const Fusion& fusion, const Shape& shape) {
  const std::uint32_t tensor = fusion.epilogue.result;
  const std::optional<NodeView> next = lowering.sole_reader(tensor);
  if (next && next->op() == BP_OP_CONCAT && axis_of(*next) == 1 && !fusion.epilogue.residual) {
    return lowering.allocate_strided(tensor, fusion.element, channels_last(shape.size()));
  }
  return lowering.allocate(fusion.element, shape, channels_last(shape.size()));
}

}  // namespace

void lower_conv(Lowering& lowering, NodeView node) {
  const bool is_quantized = node.op() == BP_OP_QUANTIZED_CONV;
  View x = lowering.operand(node, 0), w = lowering.operand(node, 1);
  const Shape shape = node.output_type().shape;
  const Order order = channels_last(shape.size());
  const std::int64_t groups = node.integer(BP_ATTR_GROUPS), filters = shape[1];
  const bp_element element = lowering.factor_element(node, w.count() / filters, {x, w});
  Gemm gemm;
  Fusion fusion{Epilogue::after(node), node.output_type().element};
  if (is_quantized) {
    add_quantization(lowering, node, gemm);
  } else {
    fusion = find_fusion(lowering, node, Layout::dense(element, shape, order), 1,
                         lowering.dense(lowering.operand(node, 2)));
    gemm.bias = fusion.epilogue.bias;
    gemm.residual = fusion.epilogue.residual;
    gemm.activation = fusion.epilogue.activation;
  }
  const View y = allocate_result(lowering, fusion, shape);

  if (!is_quantized && groups == filters && w.shape[1] == 1) {
    x = with_channels_last(lowering, x, x.element);
    w = lowering.arranged(w, element, kit::with_innermost(w.rank(), 0));
    const Window window = window_of(node, spatial(w.shape), x, shape, Direction::forward);
    emit_windows(lowering, "depthwise", {BP_OP_CONV, window, false, w, fusion.epilogue}, x, y);
    return lowering.define_fused(fusion.epilogue, y);
  }

  // Odd channels, such as a picture's three, are padded with zeros to whole vectors.
  std::int64_t multiple = element == BP_F16 && lowering.gpu().matrices ? 8 : 4;
  if (is_quantized || groups > 1 || std::max(x.count(), w.count()) > max_elements / multiple)
    multiple = 1;
  x = with_channels_last(lowering, x, element, multiple);
  w = lowering.arranged(w, is_quantized ? w.element : element, order, multiple);
  set_im2col(gemm, x, groups, window_of(node, spatial(w.shape), x, shape, Direction::forward),
             true);
  gemm.k = w.count() / filters;
  gemm.b = Factor::of(lowering.reshaped(w.transposed(order), {groups, filters / groups, gemm.k}));
  gemm.y = as_rows(y, groups).value();
  gemm.has_groups = true;
  emit_gemm(lowering, "conv", gemm);
  lowering.define_fused(fusion.epilogue, y);
}

void lower_conv_input_gradient(Lowering& lowering, NodeView node) {
  View dy = lowering.operand(node, 0);
  const View w = lowering.operand(node, 1);
  const Shape shape = node.output_type().shape;
  const std::int64_t groups = node.integer(BP_ATTR_GROUPS), channels = w.shape[1];
  Gemm gemm;
  gemm.k = w.count() / (groups * channels);
  const bp_element element = lowering.factor_element(node, gemm.k, {dy, w});
  dy = with_channels_last(lowering, dy, element);
  gemm.is_transposed_conv = true;
  set_im2col(gemm, dy, groups, window_of(node, spatial(w.shape), dy, shape, Direction::backward),
             true);
  const View filters =
      lowering.reshaped(w, {groups, w.shape[0] / groups, channels, product(spatial(w.shape))});
  gemm.b = Factor::of(lowering.reshaped(
      lowering.arranged(filters.transposed({0, 2, 3, 1}), element), {groups, channels, gemm.k}));

  const Fusion fusion =
      find_fusion(lowering, node, Layout::dense(element, shape, channels_last(shape.size())), 1);
  const View dx = allocate_result(lowering, fusion, shape);
  gemm.y = as_rows(dx, groups).value();
  gemm.bias = fusion.epilogue.bias;
  gemm.residual = fusion.epilogue.residual;
  gemm.activation = fusion.epilogue.activation;
  gemm.has_groups = true;
  emit_gemm(lowering, "conv_input_grad", gemm);
  lowering.define_fused(fusion.epilogue, dx);
}

void lower_conv_weight_gradient(Lowering& lowering, NodeView node) {
  View x = lowering.operand(node, 0), dy = lowering.operand(node, 1);
  const TensorType type = node.output_type();
  const std::int64_t groups = node.integer(BP_ATTR_GROUPS), filters = type.shape[0] / groups;
  const std::int64_t taps = product(spatial(type.shape)), channels = type.shape[1];
  Gemm gemm;
  gemm.k = dy.count() / dy.shape[1];
  const bp_element element = lowering.factor_element(node, gemm.k, {x, dy});
  x = with_channels_last(lowering, x, element);
  dy = lowering.arranged(dy, element, channels_last(dy.rank()));
  set_im2col(gemm, x, groups, window_of(node, spatial(type.shape), x, dy.shape, Direction::forward),
             false);
  gemm.b = Factor::of(as_rows(dy, groups).value().swapped(1, 2));
  gemm.y = lowering.allocate(type.element, {groups, taps * channels, filters});
  emit_gemm(lowering, "conv_weight_grad", gemm);
  const View dw =
      lowering.reshaped(gemm.y, {groups, taps, channels, filters}).transposed({0, 3, 2, 1});
  lowering.define(node.outputs()[0], lowering.reshaped(dw, type.shape));
}

void lower_pool(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  const View y = lowering.result(node, x.order(), lowering.is_narrowed(x));
  const Window window = window_of(node, node.ints(BP_ATTR_WINDOW), x, y.shape, Direction::forward);
  emit_windows(lowering, "pool",
               {node.op(), window, node.op() == BP_OP_AVG_POOL && node.flag(BP_ATTR_COUNT_PADS)}, x,
               y);
}

void lower_pool_gradient(Lowering& lowering, NodeView node) {
  const bool is_max = node.op() == BP_OP_MAX_POOL_GRAD;
  const View first = lowering.operand(node, 0);
  const Ints taps = node.ints(BP_ATTR_WINDOW);
  View dy = first, positions;
  if (is_max) {
    dy = lowering.operand(node, 1);
    dy = lowering.arranged(dy, dy.element, first.order());
    positions = lowering.allocate(BP_I32, dy.shape, first.order());
    emit_windows(lowering, "pool",
                 {BP_OP_MAX_POOL_INDEX, window_of(node, taps, first, dy.shape, Direction::forward)},
                 first, positions);
  }
  const View dx = lowering.result(node, first.order(), lowering.is_narrowed(dy));
  const Window window = window_of(node, taps, dy, dx.shape, Direction::backward);
  emit_windows(lowering, "pool_grad",
               {node.op(), window, !is_max && node.flag(BP_ATTR_COUNT_PADS), positions}, dy, dx);
}

}  // namespace backplane::vulkan
