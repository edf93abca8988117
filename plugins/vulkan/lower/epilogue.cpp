#include "lower/epilogue.hpp"

#include <limits>

namespace backplane::vulkan {
namespace {

/// With a gain, if one follows, and then a residual, which is given as [rows, channels].
std::optional<Fusion> with_residual(const Lowering& lowering, Fusion fusion, std::size_t axis,
                                    Residuals residuals) {
  Epilogue& epilogue = fusion.epilogue;
  const TensorType type = lowering.graph().type(epilogue.result);
  const auto follows = [&](bp_op op) {
    const std::optional<NodeView> next = lowering.sole_reader(epilogue.result);
    return next && next->op() == op && next->output_type() == type ? next : std::nullopt;
  };
  if (const std::optional<NodeView> scaling = follows(BP_OP_MUL)) {
    const std::uint32_t gain = epilogue.other_input(*scaling);
    if (!lowering.is_ready(gain) || !lowering.fits_f16(gain)) return std::nullopt;
    if (const std::optional<Number>& number = lowering.number(gain)) {
      fusion.gain = static_cast<float>(number->real);
      epilogue.pass(*scaling);
    } else {
      fusion.gains = take_vector(lowering, epilogue, BP_OP_MUL, axis);
    }
  }
  const std::optional<NodeView> sum = follows(BP_OP_ADD);
  const View term = sum ? lowering.known(epilogue.other_input(*sum)) : View{};
  if (!term || term.shape != type.shape || term.distinct_count() != term.count())
    return std::nullopt;
  const std::int64_t channels = type.shape[axis];
  const std::optional<View> rows = term.transposed(kit::with_innermost(type.rank(), axis))
                                       .reshaped({type.count() / channels, channels});
  if (!rows || !rows->is_contiguous_along(1) ||
      (residuals != Residuals::with_pitch && !rows->is_dense(row_major(2)))) {
    return std::nullopt;
  }
  epilogue.residual = *rows;
  epilogue.pass(*sum);
  return fusion;
}

}  // namespace

Fusion find_fusion(const Lowering& lowering, NodeView node, Layout sums, std::size_t channel_axis,
                   Residuals residuals, const View& bias) {
  const auto declared = [&](const Epilogue& epilogue) {
    return lowering.graph().type(epilogue.result).element;
  };
  // Nothing may follow a CAST that rounds.
  Epilogue start = Epilogue::after(node, bias);
  if (const Epilogue widened = lowering.with_cast(start); declared(widened) == BP_F32)
    start = widened;

  const auto with_addends = [&] {
    return kit::with_addends(
        lowering, start, sums, channel_axis,
        [](const View& vector) { return vector.is_contiguous_along(0); },
        [&](const View&) { return residuals != Residuals::none; });
  };
  bool fits_f16 = sums.element == BP_F16;
  Epilogue epilogue = with_addends();
  // A residual that was not narrowed may not fit, and then neither does the sum.
  if (!epilogue.residual && sums.element != declared(start)) {
    sums.element = declared(start);
    epilogue = with_addends();
    fits_f16 = fits_f16 && !epilogue.residual;
  }
  Fusion fusion{epilogue, 0};
  if (!epilogue.residual && residuals >= Residuals::after_gain &&
      kit::compute_element(sums.element) == BP_F32) {
    // After a reshape, a matrix product's channels are still the last axis.
    const bool is_last = channel_axis + 1 == sums.rank();
    const std::size_t axis =
        is_last ? lowering.graph().type(epilogue.result).rank() - 1 : channel_axis;
    if (const std::optional<Fusion> longer = with_residual(lowering, fusion, axis, residuals)) {
      fusion = *longer;
      fits_f16 = fits_f16 && fusion.epilogue.residual.element == BP_F16;
    }
  }
  fusion.epilogue = lowering.with_cast(with_any_activation(lowering, fusion.epilogue));
  fusion.element = lowering.stored(fusion.epilogue.result, fits_f16);
  return fusion;
}

View take_late_activation(const Lowering& lowering, Fusion& fusion, const View& y) {
  if (fusion.epilogue.activation) return y;
  Epilogue ahead = fusion.epilogue;
  std::optional<View> moved = y;
  for (std::optional<NodeView> next; moved && (next = lowering.sole_reader(ahead.result));) {
    if (next->op() == BP_OP_RESHAPE) {
      moved = moved->reshaped(next->output_type().shape);
    } else if (next->op() == BP_OP_TRANSPOSE) {
      moved = moved->transposed(next->ints(BP_ATTR_AXES));
    } else {
      break;
    }
    ahead.pass(*next);
  }
  ahead = with_any_activation(lowering, ahead);
  if (!moved || !ahead.activation ||
      lowering.stored(ahead.result, lowering.is_narrowed(y)) != y.element)
    return y;
  fusion.epilogue = ahead;
  return *moved;
}

View take_vector(const Lowering& lowering, Epilogue& epilogue, bp_op op, std::size_t axis) {
  const TensorType type = lowering.graph().type(epilogue.result);
  const std::optional<NodeView> next = lowering.sole_reader(epilogue.result);
  if (!next || next->op() != op || next->output_type() != type) return {};
  const std::uint32_t other = epilogue.other_input(*next);
  if (!lowering.known(other) || lowering.number(other)) return {};
  const View all = lowering.known(other).broadcast(type.shape);
  View vector{{all.element, {all.shape[axis]}, {all.strides[axis]}}, all.storage, all.offset};
  if (all.distinct_count() != vector.count() || !vector.is_contiguous_along(0)) return {};
  epilogue.pass(*next);
  return vector;
}

Epilogue with_any_activation(const Lowering& lowering, Epilogue epilogue) {
  // A leaky ReLU is the larger of x and a share of x.
  const TensorType type = lowering.graph().type(epilogue.result);
  const std::optional<NodeView> scaling = lowering.first_of_readers(epilogue.result, 2);
  if (scaling && scaling->op() == BP_OP_MUL && kit::compute_element(type.element) == BP_F32) {
    const double share = lowering.number(epilogue.other_input(*scaling)).value_or(Number{}).real;
    const std::optional<NodeView> larger = lowering.sole_reader(scaling->outputs()[0]);
    if (share > 0 && share <= 1 && larger && larger->op() == BP_OP_MAX &&
        larger->index() == lowering.readers(epilogue.result)[1] && larger->output_type() == type) {
      epilogue.pass(*scaling);
      epilogue.pass(*larger);
      // As a gate, it is x times 1 or times the share.
      epilogue.activation = {.kind = kit::Activation::clamp,
                             .is_gate = true,
                             .slope = std::numeric_limits<float>::max(),
                             .low = static_cast<float>(share),
                             .high = 1};
      return epilogue;
    }
  }
  return kit::with_activation(lowering, epilogue, [](const kit::Activation&) { return true; });
}

uint activation_code(const kit::Activation& activation, bool is_narrowed) {
  using enum kit::Activation::Kind;
  static_assert(relu == activation_relu && gelu_tanh == activation_gelu_tanh &&
                sigmoid == activation_sigmoid && clamp == activation_clamp &&
                gelu == activation_gelu && tanh == activation_tanh);
  if (is_narrowed && activation.kind == gelu && !activation.is_gate) return activation_gelu_fitted;
  return activation ? activation.kind | (activation.is_gate ? activation_gate : 0) : 0;
}

ActivationParameters activation_parameters(const kit::Activation& activation) {
  return {activation.slope, activation.shift, activation.low, activation.high};
}

}  // namespace backplane::vulkan
