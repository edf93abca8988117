// Pooling, and the convolutions that mix too few channels for a GEMM.
#include "lower/windows.hpp"

#include <numeric>

namespace backplane::vulkan {
namespace {

/// Whether a thread can take four channels at a time.
bool has_quads(const WindowOptions& options, const View& x, const View& y) {
  const Epilogue& epilogue = options.epilogue;
  return std::gcd(std::gcd(granule(x, 1), granule(y, 1)),
                  std::gcd(epilogue.bias.offset, epilogue.residual.offset)) %
             4 ==
         0;
}

std::int64_t taps_of(const Window& window) {
  return std::int64_t{window[0].taps.value} * window[1].taps.value * window[2].taps.value;
}

void emit_sliding(Lowering& lowering, const char* label, const WindowOptions& options,
                  const View& x, View y) {
  const Epilogue& epilogue = options.epilogue;
  const WindowAxis& row = options.window[2];
  const std::int64_t channels = y.shape[1], length = y.shape.back();
  const bool is_wide = has_quads(options, x, y);
  const std::int64_t busy = std::int64_t{512} * lowering.gpu().cores * (is_wide ? 4 : 1);
  // Longer spans load less, as long as there are threads enough and few results are wasted.
  std::int64_t span = row.step == 1 ? 8 : 4;
  while (span > 2 && y.count() / span < busy) span /= 2;
  span = divide_up(length, divide_up(length, span));

  // A workgroup takes a few channels of several rows, which read much the same pixels.
  const std::int64_t near = channels % 32 == 0 ? std::gcd(channels, 64) : channels;
  const View whole = y;
  y = y.reshaped({y.shape[0], channels, options.window[0].positions.value,
                  options.window[1].positions.value, length})
          .value();
  const Shape shape{y.shape[0], channels / near, y.shape[2], divide_up(length, span), y.shape[3],
                    near};
  WindowParameters p{
      walk(shape, row_major(shape.size()),
           {Shape{x.strides[0], 0, 0, 0, 0, 0},
            Shape{y.strides[0], near, y.strides[2], span * y.strides[4], y.strides[3], 1},
            Shape{0, near, 0, 0, 0, 1}, coordinate(6, 2), coordinate(6, 4),
            Shape{0, 0, 0, span, 0, 0}}),
      {},
      static_cast<int>(channels),
      options.counts_pads,
      activation_parameters(epilogue.activation),
      static_cast<int>(y.strides[4])};
  std::ranges::copy(options.window, p.window);
  if (is_wide) widen(p.axes);
  lowering.emit(concat(label, " sliding"), {x, options.second, epilogue.bias, epilogue.residual},
                whole,
                Dispatch("sliding_windows",
                         {options.op, x.element, y.element, is_wide, row.taps.value, row.step, span,
                          options.group, options.second.element, epilogue.bias.element,
                          epilogue.residual.element,
                          activation_code(epilogue.activation, lowering.is_narrowed(y))},
                         p)
                    .for_each(p.axes.count, span * taps_of(options.window) * options.group));
}

}  // namespace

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

bool slides(const Capabilities& gpu, const WindowOptions& options, const View& x, const View& y) {
  // The shader is unrolled over these.
  constexpr int max_taps = 32;
  // A software device takes longer to compile it than it would gain on less.
  const std::int64_t least_count = gpu.is_software ? 1 << 14 : 0;
  const WindowAxis& row = options.window[2];
  const bp_op op = options.op;
  return (op == BP_OP_CONV || op == BP_OP_MAX_POOL || op == BP_OP_AVG_POOL) &&
         kit::compute_element(x.element) == BP_F32 && y.count() >= least_count &&
         x.strides[1] == 1 && y.strides[1] == 1 && row.dilation == 1 && row.step <= 2 &&
         row.taps.value * options.group <= max_taps &&
         (options.group == 1 || (options.group % 4 == 0 && has_quads(options, x, y)));
}

void emit_windows(Lowering& lowering, const char* label, const WindowOptions& options,
                  const View& x, const View& y) {
  if (slides(lowering.gpu(), options, x, y)) return emit_sliding(lowering, label, options, x, y);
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
                     activation_parameters(epilogue.activation),
                     0};
  std::ranges::copy(options.window, p.window);
  const bool is_wide =
      has_quads(options, x, y) && (options.op != BP_OP_MAX_POOL_INDEX || y.element == BP_I32);
  if (is_wide) widen(p.axes);
  const int row_taps = options.window[2].taps.value;
  lowering.emit(label, {x, options.second, epilogue.bias, epilogue.residual}, y,
                Dispatch(shader_for("windows", x.element),
                         {options.op, x.element, y.element, is_wide,
                          row_taps <= 7 && !lowering.gpu().is_software ? row_taps : 0,
                          options.second.element, epilogue.bias.element, epilogue.residual.element,
                          activation_code(epilogue.activation, lowering.is_narrowed(y))},
                         p)
                    .for_each(p.axes.count, taps_of(options.window)));
}

void lower_pool(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  const std::uint32_t tensor = node.outputs()[0];
  const View y = lowering.place(tensor, lowering.stored(tensor, lowering.is_narrowed(x)),
                                lowering.order_for(tensor, x.order()));
  lowering.define(tensor, y);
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
