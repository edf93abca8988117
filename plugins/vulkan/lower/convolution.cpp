// Convolutions, as implicit GEMMs with the channels last.
#include <numeric>

#include "lower/windows.hpp"

namespace backplane::vulkan {
namespace {

/// Groups of up to this many channels would leave most of a GEMM's tiles empty.
constexpr std::int64_t max_direct_group = 8;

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

/// Gives the Gemm of a convolution in float16 a halo, if that is expected to be faster.
void consider_halo(const Capabilities& gpu, const GemmShape& plain, Gemm& gemm) {
  constexpr std::int64_t max_reach = 64;
  WindowAxis& row = gemm.window[2];
  const std::int64_t taps = row.taps.value, length = row.positions.value;
  const std::int64_t reach = (taps - 1) * row.dilation, before = -row.start;
  if (taps == 1 || row.step != 1 || reach > max_reach || gemm.a.granule % 8 != 0) return;
  // The padding after a row may be that before the next.
  const std::int64_t pitch =
      std::min(length + reach, std::max({length, before + row.extent, length + reach - before}));
  GemmShape shape = plain;
  shape.m = plain.m / length * pitch;
  shape.k = plain.k / taps;
  shape.halo = {row.taps.value, row.dilation};
  if (shape.m > max_elements) return;
  const std::optional<TilingChoice> with = choose_tiling(gpu, shape),
                                    without = choose_tiling(gpu, plain);
  if (!with || (without && without->time <= with->time)) return;
  gemm.halo = shape.halo;
  gemm.k = shape.k;
  gemm.row_length = length;
  row.taps = divisor(1);
  row.positions = divisor(pitch);
}

/// A convolution's result has its channels last, and may be a part of a concatenation's.
View allocate_result(Lowering& lowering, const Fusion& fusion, const Shape& shape) {
  const Order order = channels_last(shape.size());
  const View y = lowering.place(fusion.epilogue.result, fusion.element, order);
  return as_rows(y, 1) ? y : lowering.allocate(fusion.element, shape, order);
}

/// Emits the Gemm of a convolution whose result has that shape, and defines that result.
void emit_convolution(Lowering& lowering, const char* label, Gemm gemm, Fusion fusion,
                      const Shape& shape, std::int64_t groups) {
  const View y = allocate_result(lowering, fusion, shape);
  View result = y;
  if (!gemm.a_zero) {
    result = take_late_activation(lowering, fusion, y);
    gemm.take_over(fusion);
  }
  if (const View& residual = gemm.residual)
    gemm.residual_stride = residual.rank() == 2 ? residual.strides[0] : y.shape[1];
  gemm.y = as_rows(y, groups).value();
  gemm.has_groups = true;
  emit_gemm(lowering, label, gemm);
  lowering.define_fused(fusion.epilogue, result);
}

/// Whether the node is a depthwise convolution, or one with small groups, which is then lowered.
bool lower_direct(Lowering& lowering, NodeView node, View x, const View& w, bp_element element) {
  const Shape shape = node.output_type().shape;
  const std::int64_t groups = node.integer(BP_ATTR_GROUPS), group = w.shape[1];
  if (group * groups != shape[1] || group > max_direct_group || (group > 1 && groups == 1))
    return false;
  const Layout sums = Layout::dense(element, shape, channels_last(shape.size()));
  Fusion fusion = find_fusion(lowering, node, sums, 1, Residuals::dense,
                              lowering.dense(lowering.operand(node, 2)));
  x = with_channels_last(lowering, x, group > 1 ? element : x.element);
  WindowOptions options{
      BP_OP_CONV,      window_of(node, spatial(w.shape), x, shape, Direction::forward),
      false,           {},
      fusion.epilogue, static_cast<int>(group)};
  if (group > 1 && !slides(lowering.gpu(), options, x, {sums})) return false;
  // These kernels take a residual to lie as y does.
  const View y = group > 1 || fusion.epilogue.residual
                     ? lowering.allocate(fusion.element, shape, channels_last(shape.size()))
                     : allocate_result(lowering, fusion, shape);
  const View result = take_late_activation(lowering, fusion, y);
  options.epilogue = fusion.epilogue;
  options.second = lowering.arranged(w, element, kit::with_innermost(w.rank(), 0));
  emit_windows(lowering, group == 1 ? "depthwise" : "conv", options, x, y);
  lowering.define_fused(fusion.epilogue, result);
  return true;
}

/// With a stride, most of a transposed convolution's taps meet no input. If the stride divides the
/// window, each phase of the result is instead a convolution with no stride, and all are one GEMM.
bool lower_by_phases(Lowering& lowering, NodeView node, const View& dy, const View& w) {
  const Shape shape = node.output_type().shape;
  const Ints strides = node.ints(BP_ATTR_STRIDES), pads = node.ints(BP_ATTR_PADS);
  const std::int64_t channels = shape[1];
  Shape taps, made{shape[0], channels}, whole = made, by_phase = made,
                                        weights{w.shape[0], channels};
  for (std::size_t i = 0; i < strides.size(); ++i) {
    if (w.shape[2 + i] % strides[i] != 0 || node.ints(BP_ATTR_DILATIONS)[i] != 1) return false;
    taps.push_back(w.shape[2 + i] / strides[i]);
    made.push_back(divide_up(pads[i] + shape[2 + i], strides[i]));
    whole.push_back(made.back() * strides[i]);
    for (const std::int64_t extent : {taps.back(), strides[i]}) weights.push_back(extent);
    for (const std::int64_t extent : {made.back(), strides[i]}) by_phase.push_back(extent);
    // Pads may cut off most of the result.
    if (whole.back() > 2 * shape[2 + i]) return false;
  }
  const std::int64_t phases = product(strides);
  if (node.integer(BP_ATTR_GROUPS) != 1 || phases == 1 || product(whole) > max_elements)
    return false;

  // Both have the pairs of an outer axis and a phase after their first two axes.
  Order for_weights, for_sums{0};
  for (std::int64_t i = 0; i < std::ssize(strides); ++i) {
    for_weights.push_back(3 + 2 * i);
    for_sums.push_back(2 + 2 * i);
  }
  for_weights.push_back(1);
  for (std::int64_t i = 0; i < std::ssize(strides); ++i) {
    for_weights.push_back(2 + 2 * i);
    for_sums.push_back(3 + 2 * i);
  }
  for_weights.push_back(0);
  for_sums.push_back(1);

  const Order order = channels_last(shape.size());
  const Fusion fusion =
      find_fusion(lowering, node, Layout::dense(dy.element, shape, order), 1, Residuals::none);
  Gemm gemm;
  gemm.take_over(fusion);
  if (gemm.bias)
    gemm.bias = lowering.reshaped(gemm.bias.broadcast({phases, channels}), {phases * channels});
  if (gemm.bias) gemm.bias = lowering.dense(gemm.bias);
  Window window = window_of(node, taps, dy, made, Direction::backward);
  for (WindowAxis& axis : window) {
    axis.divisor = divisor(1);
    axis.start = 0;
  }
  set_im2col(gemm, dy, 1, window, true);
  gemm.k = w.shape[0] * product(taps);
  gemm.b = Factor::of(lowering.reshaped(
      lowering.arranged(lowering.reshaped(w, weights).transposed(for_weights), dy.element),
      {1, phases * channels, gemm.k}));
  const View sums = lowering.allocate(fusion.element, by_phase, for_sums);
  gemm.y =
      sums.transposed(for_sums).reshaped({1, product(made) / channels, phases * channels}).value();
  emit_gemm(lowering, "conv_input_grad", gemm);

  std::optional<View> y = sums.reshaped(whole);
  if (!y) {
    y = whole == shape ? allocate_result(lowering, fusion, shape)
                       : lowering.allocate(fusion.element, whole, order);
    lowering.copy(sums, y->reshaped(by_phase).value());
  }
  for (std::size_t i = 0; i < strides.size(); ++i) y = y->narrowed(2 + i, pads[i], shape[2 + i]);
  lowering.define_fused(fusion.epilogue, *y);
  return true;
}

}  // namespace

void lower_conv(Lowering& lowering, NodeView node) {
  const bool is_quantized = node.op() == BP_OP_QUANTIZED_CONV;
  View x = lowering.operand(node, 0), w = lowering.operand(node, 1);
  const Shape shape = node.output_type().shape;
  Order order = channels_last(shape.size());
  const std::int64_t groups = node.integer(BP_ATTR_GROUPS), filters = shape[1];
  const bp_element element = lowering.factor_element(node, w.count() / filters, {x, w});
  if (!is_quantized && lower_direct(lowering, node, x, w, element)) return;

  Gemm gemm;
  Fusion fusion{Epilogue::after(node), node.output_type().element};
  if (is_quantized) {
    add_quantization(lowering, node, gemm);
  } else {
    fusion = find_fusion(lowering, node, Layout::dense(element, shape, order), 1,
                         Residuals::with_pitch, lowering.dense(lowering.operand(node, 2)));
  }

  // Odd channels, such as a picture's three, are padded with zeros to whole vectors.
  std::int64_t multiple = element == BP_F16 && lowering.gpu().matrices && x.shape[1] > 4 ? 8 : 4;
  if (is_quantized || groups > 1 || std::max(x.count(), w.count()) > max_elements / multiple)
    multiple = 1;
  x = with_channels_last(lowering, x, element, multiple);
  set_im2col(gemm, x, groups, window_of(node, spatial(w.shape), x, shape, Direction::forward),
             true);
  gemm.k = gemm.channels * product(spatial(w.shape));
  if (element == BP_F16 && lowering.gpu().matrices)
    consider_halo(lowering.gpu(), {product(shape) / filters, filters / groups, gemm.k, groups},
                  gemm);
  if (gemm.halo.taps > 1) std::rotate(order.begin() + 1, order.end() - 2, order.end() - 1);
  w = lowering.arranged(w, is_quantized ? w.element : element, order, multiple);
  gemm.b = Factor::of(
      lowering.reshaped(w.transposed(order), {groups, filters / groups, w.count() / filters}));
  emit_convolution(lowering, "conv", gemm, fusion, shape, groups);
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
  if (lower_by_phases(lowering, node, dy, w)) return;
  gemm.is_transposed_conv = true;
  set_im2col(gemm, dy, groups, window_of(node, spatial(w.shape), dy, shape, Direction::backward),
             true);
  const View filters =
      lowering.reshaped(w, {groups, w.shape[0] / groups, channels, product(spatial(w.shape))});
  gemm.b = Factor::of(lowering.reshaped(
      lowering.arranged(filters.transposed({0, 2, 3, 1}), element), {groups, channels, gemm.k}));

  const Layout sums = Layout::dense(element, shape, channels_last(shape.size()));
  emit_convolution(lowering, "conv_input_grad", gemm,
                   find_fusion(lowering, node, sums, 1, Residuals::with_pitch), shape, groups);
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

}  // namespace backplane::vulkan
