#include "lower/epilogue.hpp"

#include <limits>

namespace backplane::cuda {
namespace {

/// x times 1 if it is positive, and else times the slope.
Activation leaky_relu(double slope) {
  return {.kind = Activation::clamp,
          .is_gate = true,
          .slope = std::numeric_limits<float>::max(),
          .low = static_cast<float>(slope),
          .high = 1};
}

/// The two tensors that a channel axis is cut into, if nothing else reads it.
std::optional<std::pair<Epilogue, Epilogue>> halves_of(const Lowering& lowering, Epilogue whole,
                                                       std::size_t axis) {
  if (!lowering.first_of_readers(whole.result, 2)) return std::nullopt;
  Shape half = lowering.graph().type(whole.result).shape;
  if (half[axis] % 2 != 0) return std::nullopt;
  half[axis] /= 2;
  Epilogue found[2] = {whole, whole};
  for (const std::uint32_t index : lowering.readers(whole.result)) {
    const NodeView slice = lowering.graph().node(index);
    if (slice.op() != BP_OP_SLICE || slice.output_type().shape != half ||
        Shape(slice.ints(BP_ATTR_STRIDES)) != Shape::filled(half.size(), 1)) {
      return std::nullopt;
    }
    const std::int64_t start = slice.ints(BP_ATTR_STARTS)[axis];
    if (start % half[axis] == 0) found[start / half[axis]].pass(slice);
  }
  if (found[0].result == whole.result || found[1].result == whole.result) return std::nullopt;
  return std::pair(found[0], found[1]);
}

/// With the sum or product of the result and another tensor, if that follows.
std::optional<Fusion> with_merge(const Lowering& lowering, const Epilogue& epilogue,
                                 bp_element element) {
  Fusion fusion{epilogue};
  std::optional<NodeView> next = lowering.sole_reader(fusion.result);
  if (next && next->op() == BP_OP_CAST && next->output_type().element == BP_F32) {
    fusion.pass(*next);
    next = lowering.sole_reader(fusion.result);
  }
  const auto number =
      next && next->op() == BP_OP_MUL ? lowering.number(fusion.other_input(*next)) : std::nullopt;
  const TensorType type = lowering.graph().type(fusion.result);
  if (number && fits_f16(*number) && next->output_type() == type) {
    fusion.factor = static_cast<float>(number->real);
    fusion.pass(*next);
    next = lowering.sole_reader(fusion.result);
  }
  if (epilogue.residual || !next || next->output_type() != type ||
      !(next->op() == BP_OP_ADD || (next->op() == BP_OP_MUL && !number))) {
    return std::nullopt;
  }
  fusion.residual = lowering.known(fusion.other_input(*next));
  // A residual stream in float32 stays so.
  const bool is_wide =
      fusion.residual.element == BP_F32 && lowering.stored(next->outputs()[0], false) == BP_F32;
  const bool is_narrow = fusion.residual.element == element &&
                         (type.element == element || lowering.is_narrowed(fusion.residual));
  if (!(is_wide || is_narrow) || fusion.residual.shape != type.shape ||
      !is_aligned(fusion.residual)) {
    return std::nullopt;
  }
  fusion.merge =
      next->op() == BP_OP_ADD ? kernels::Epilogue::add_after : kernels::Epilogue::multiply_after;
  if (next->op() == BP_OP_ADD && !fusion.activation && fusion.factor == 1)
    fusion.merge = kernels::Epilogue::add_before;
  fusion.pass(*next);
  return fusion;
}

}  // namespace

Epilogue find_epilogue(const Lowering& lowering, NodeView node, const Layout& y, const View& bias,
                       bool is_padded) {
  Epilogue epilogue = Epilogue::after(node, bias);
  if (!is_float(y.element)) return epilogue;
  // A mask can look like a bias, but would not survive float16.
  const auto takes_bias = [&](const View& v) {
    const bool is_layer = y.element == BP_BF16 && node.input_type(1).rank() == 2;
    return v.element == y.element || is_layer || lowering.fits_f16(v);
  };
  const auto takes_residual = [&](const View& v) { return !is_padded && is_aligned(v); };
  epilogue = kit::with_addends(lowering, epilogue, y, node.op() == BP_OP_CONV ? 1 : y.rank() - 1,
                               takes_bias, takes_residual);
  // The fused GELU is the tanh form, with a fast tanh. It is within 0.0005 of either form, which is
  // no more than a precision of 16 bits gives away on a value near 1.
  const bool is_narrowed = is_half(y.element) && node.output_type().element == BP_F32;
  epilogue = kit::with_activation(lowering, epilogue, [&](const Activation& f) {
    const bool is_gelu = f.kind == Activation::gelu || f.kind == Activation::gelu_tanh;
    return f.is_plain() && (f.kind == Activation::relu || (is_gelu && is_narrowed));
  });
  if (epilogue.activation.kind == Activation::gelu)
    epilogue.activation.kind = Activation::gelu_tanh;
  return epilogue;
}

Epilogue with_any_activation(const Lowering& lowering, const Epilogue& epilogue) {
  if (!epilogue.activation && lowering.first_of_readers(epilogue.result, 2)) {
    const Span<const std::uint32_t> readers = lowering.readers(epilogue.result);
    const NodeView last = lowering.graph().node(readers[1]);
    const auto found = activation_of(lowering, last);
    if (found && found->first == epilogue.result && found->second.is_gate) {
      Epilogue longer = epilogue;
      longer.nodes.push_back(readers[0]);
      longer.pass(last);
      longer.activation = found->second;
      return longer;
    }
  }
  return kit::with_activation(lowering, epilogue, [](const Activation& f) {
    const bool is_bounded =
        f.kind != Activation::clamp || (fits_f16({f.low}) && fits_f16({f.high}));
    return (f.is_plain() || is_own(f)) && is_bounded && fits_f16({f.slope}) && fits_f16({f.shift});
  });
}

std::optional<Epilogue> with_own_activation(const Lowering& lowering, const Epilogue& epilogue,
                                            bp_element element) {
  const Epilogue longer = with_any_activation(lowering, epilogue);
  // Only a whole chain is worth taking. A part of one costs nothing where it is.
  const bool suits = is_own(longer.activation) &&
                     !lowering.chains().is_deferred(longer.nodes.back()) &&
                     lowering.stored(longer.result, true) == element;
  return suits ? std::optional(longer) : std::nullopt;
}

std::optional<std::pair<std::uint32_t, Activation>> activation_of(const Lowering& lowering,
                                                                  NodeView node) {
  if (compute_element(node.output_type().element) != BP_F32) return std::nullopt;
  if (node.op() == BP_OP_RELU)
    return std::pair(node.inputs()[0], Activation{.kind = Activation::relu});
  for (std::size_t side = 0; side < 2 && node.inputs().size() == 2; ++side) {
    const std::uint32_t x = node.inputs()[side], other = node.inputs()[1 - side];
    if (node.input_type(side) != node.output_type() || !lowering.sole_reader(other)) continue;
    if (node.op() == BP_OP_MUL && is_made_by(lowering, other, BP_OP_SIGMOID) &&
        lowering.producer(other).inputs()[0] == x) {
      return std::pair(x, Activation{.kind = Activation::sigmoid, .is_gate = true});
    }
    if (node.op() != BP_OP_MAX || !is_made_by(lowering, other, BP_OP_MUL)) continue;
    const TensorIds factors = lowering.producer(other).inputs();
    const std::optional<Number>& slope = lowering.number(factors[factors[0] == x ? 1 : 0]);
    if ((factors[0] == x || factors[1] == x) && slope && slope->real > 0 && slope->real <= 1)
      return std::pair(x, leaky_relu(slope->real));
  }
  return std::nullopt;
}

Fusion longest_fusion(const Lowering& lowering, const Epilogue& found, bp_element element,
                      std::size_t channel_axis, bool is_padded) {
  if (compute_element(element) != BP_F32) return {found};
  if (!is_padded) {
    const auto halves = found.residual || found.activation
                            ? std::nullopt
                            : halves_of(lowering, found, channel_axis);
    if (const auto gate =
            halves ? with_gate(lowering, halves->first, halves->second) : std::nullopt)
      return *gate;
    if (const auto merged = with_merge(lowering, with_any_activation(lowering, found), element))
      return *merged;
  }
  return {with_own_activation(lowering, found, element).value_or(found)};
}

std::optional<Fusion> with_gate(const Lowering& lowering, const Epilogue& first,
                                const Epilogue& second) {
  for (const bool first_gates : {true, false}) {
    const Epilogue& other = first_gates ? second : first;
    Fusion fusion{
        with_any_activation(lowering, first_gates ? first : second),
        first_gates ? kernels::Epilogue::first_half_gates : kernels::Epilogue::second_half_gates};
    const std::optional<NodeView> product = lowering.sole_reader(fusion.result);
    if (!fusion.activation || !product || product->op() != BP_OP_MUL ||
        fusion.other_input(*product) != other.result || !lowering.sole_reader(other.result) ||
        product->input_type(0) != product->input_type(1)) {
      continue;
    }
    fusion.nodes.insert(fusion.nodes.end(), other.nodes.begin(), other.nodes.end());
    fusion.pass(*product);
    return fusion;
  }
  return std::nullopt;
}

}  // namespace backplane::cuda
