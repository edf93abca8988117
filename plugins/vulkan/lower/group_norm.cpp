// Group and instance norms of pictures whose channels are last. They come as a LAYER_NORM of
// [N, groups, rest] between reshapes, for which the pictures would be transposed twice.
#include "lower/epilogue.hpp"

namespace backplane::vulkan {
namespace {

struct GroupNorm {
  Shape shape;  ///< Of the pictures.
  View x;       ///< [N, C, pixels]
  std::int64_t groups;
  double epsilon;
  View scale;
  Epilogue epilogue;
};

Shape by_pixel(const Shape& pictures) {
  return {pictures[0], pictures[1], product(Ints(pictures).subspan(2))};
}

/// `first` is the LAYER_NORM, or a RESHAPE before it.
std::optional<GroupNorm> match_group_norm(Lowering& lowering, NodeView first) {
  const std::optional<NodeView> norm =
      first.op() == BP_OP_RESHAPE ? lowering.sole_reader(first.outputs()[0]) : first;
  if (!norm || norm->op() != BP_OP_LAYER_NORM || norm->inputs().size() != 1) return std::nullopt;
  const TensorType rows = norm->input_type(0);
  if (rows.rank() != 3 || kit::compute_element(rows.element) != BP_F32) return std::nullopt;

  Epilogue epilogue = Epilogue::after(first);
  epilogue.pass(*norm);
  while (const std::optional<NodeView> next = lowering.sole_reader(epilogue.result)) {
    const Shape shape = next->output_type().shape;
    const bool keeps_groups = next->op() == BP_OP_RESHAPE && shape.size() >= 3 &&
                              shape[0] == rows.shape[0] && shape[1] % rows.shape[1] == 0;
    // ONNX's exporters write an instance norm with a bias of zeros.
    const bool adds_zero =
        next->op() == BP_OP_ADD && shape == rows.shape &&
        lowering.number(epilogue.other_input(*next)).value_or(Number{1, 1}).real == 0;
    if (!keeps_groups && !adds_zero) break;
    epilogue.pass(*next);
  }
  const Shape shape = lowering.graph().type(epilogue.result).shape;
  const std::optional<View> x = lowering.operand(first, 0).reshaped(by_pixel(shape));
  if (!x || granule(*x, 1) % 4 != 0) return std::nullopt;
  const View scale = take_vector(lowering, epilogue, BP_OP_MUL, 1);
  epilogue.bias = take_vector(lowering, epilogue, BP_OP_ADD, 1);
  return GroupNorm{shape, *x, rows.shape[1], norm->real(BP_ATTR_EPSILON), scale, epilogue};
}

void emit_group_norm(Lowering& lowering, const GroupNorm& norm, const View& y) {
  const View& x = norm.x;
  const std::int64_t pictures = x.shape[0], channels = x.shape[1], pixels = x.shape[2];
  const int columns = power_of_two_for(channels / 4, 1, channels % 128 == 0 ? 32 : 16);
  const std::int64_t blocks = pictures * divide_up(channels / 4, columns);
  const std::int64_t rows = default_threads / columns;
  const std::int64_t turns = std::clamp<std::int64_t>(
      round_up(divide_up(blocks * pixels, 4 * rows * lowering.gpu().cores), 4), 4, 1024);
  const std::int64_t parts = divide_up(pixels, turns * rows);
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  const GroupNormParameters p{narrow(pixels),
                              narrow(channels),
                              narrow(channels / norm.groups),
                              columns,
                              narrow(parts),
                              narrow(turns * rows),
                              {narrow(x.strides[0]), narrow(x.strides[2])},
                              {narrow(y.strides[0]), narrow(y.strides[2])},
                              static_cast<float>(norm.epsilon),
                              activation_parameters(norm.epilogue.activation)};

  const View moments = lowering.allocate(BP_F32, {pictures, parts, 2, channels});
  const View coefficients = lowering.allocate(BP_F32, {pictures, 2, channels});
  const View scale = lowering.dense(norm.scale), bias = lowering.dense(norm.epilogue.bias);
  const double work = static_cast<double>(x.count()) * work_per_element;
  lowering.emit("group_norm moments", {x, View{}, View{}}, moments,
                Dispatch("group_norm", {pass_moments, x.element}, p)
                    .in_groups(blocks * parts, default_threads, work));
  lowering.emit("group_norm coefficients", {moments, scale, View{}}, coefficients,
                Dispatch("group_norm", {pass_coefficients, 0, scale.element}, p)
                    .in_groups(pictures * norm.groups, default_threads,
                               static_cast<double>(moments.count()) * work_per_element));
  lowering.emit("group_norm", {x, coefficients, bias}, y,
                Dispatch("group_norm",
                         {pass_results, x.element, 0, bias.element, y.element,
                          activation_code(norm.epilogue.activation, lowering.is_narrowed(y))},
                         p)
                    .in_groups(blocks * parts, default_threads, 2 * work));
}

}  // namespace

bool lower_group_norm(Lowering& lowering, NodeView node) {
  if (node.op() != BP_OP_RESHAPE && node.op() != BP_OP_LAYER_NORM) return false;
  std::optional<GroupNorm> norm = match_group_norm(lowering, node);
  if (!norm) return false;
  const auto is_small = [&](const View& vector) { return !vector || lowering.fits_f16(vector); };
  const bool fits =
      lowering.is_narrowed(norm->x) && is_small(norm->scale) && is_small(norm->epilogue.bias);
  norm->epilogue = lowering.with_cast(with_any_activation(lowering, norm->epilogue));
  const std::uint32_t tensor = norm->epilogue.result;
  const bp_element element = lowering.stored(tensor, fits);
  const Order order = channels_last(norm->shape.size());
  View y = lowering.place(tensor, element, order);
  std::optional<View> flat = y.reshaped(norm->x.shape);
  if (!flat || granule(*flat, 1) % 4 != 0) {
    y = lowering.allocate(element, norm->shape, order);
    flat = y.reshaped(norm->x.shape);
  }
  emit_group_norm(lowering, *norm, flat.value());
  lowering.define_fused(norm->epilogue, y);
  return true;
}

}  // namespace backplane::vulkan
