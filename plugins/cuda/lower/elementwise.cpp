// Chains of elementwise nodes, each as one kernel.
#include "lower/lowering.hpp"

namespace backplane::cuda {
namespace {

using kernels::FusedElementwise;

using Source = FusedElementwise::Source;

template <class T>
Source append(Source::Kind kind, std::vector<T>& items, const T& item) {
  items.push_back(item);
  return {kind, static_cast<std::uint8_t>(items.size() - 1)};
}

bool keeps_range(const Lowering& lowering, NodeView node) {
  switch (node.op()) {
    case BP_OP_MUL: return node.inputs()[0] != node.inputs()[1];
    case BP_OP_DIV: {
      const auto& divisor = lowering.number(node.inputs()[1]);
      return divisor && std::abs(divisor->real) >= 1;
    }
    case BP_OP_ABS:
    case BP_OP_NEG:
    case BP_OP_RELU:
    case BP_OP_TANH:
    case BP_OP_ERF:
    case BP_OP_SIGMOID:
    case BP_OP_GELU:
    case BP_OP_GELU_TANH:
    case BP_OP_ADD:
    case BP_OP_SUB:
    case BP_OP_MAX:
    case BP_OP_MIN:
    case BP_OP_LESS:
    case BP_OP_LESS_EQUAL:
    case BP_OP_SELECT: return true;
    default: return false;
  }
}

bool chain_fits_f16(const Lowering& lowering, const kit::Chain& chain) {
  const auto fits = [&](const kit::Expr& value) {
    if (value.op != 0) return keeps_range(lowering, lowering.producer(value.tensor));
    const std::optional<Number>& number = lowering.number(value.tensor);
    return number ? fits_f16(*number) : lowering.fits_f16(lowering.known(value.tensor));
  };
  const auto is_narrowed = [&](const kit::Expr& value) {
    return !lowering.number(value.tensor) && lowering.is_narrowed(lowering.known(value.tensor));
  };
  return std::ranges::all_of(chain.values, fits) && std::ranges::any_of(chain.values, is_narrowed);
}

/// A result lies as its readers want it, or else as its operands do.
Order order_of_result(const Lowering& lowering, const kit::Chain& chain) {
  const std::uint32_t tensor = chain.values.back().tensor;
  const std::size_t rank = chain.shape.size();
  if (lowering.is_output(tensor)) return row_major(rank);
  if (lowering.reaches(tensor).convolution) return channels_last(rank);
  const Order natural = lowering.order_of(chain);
  bool is_only_reshaped = true;
  for (const std::uint32_t reader : lowering.readers(tensor)) {
    const NodeView node = lowering.graph().node(reader);
    const View& pooled = lowering.known(node.inputs()[0]);
    if (node.op() == BP_OP_MAX_POOL_GRAD && pooled) return pooled.order();
    is_only_reshaped =
        is_only_reshaped && node.op() == BP_OP_RESHAPE && !feeds_group_norm(lowering, node) &&
        (lowering.reaches(tensor).output ||
         !View{Layout::dense(BP_F32, chain.shape, natural)}.reshaped(node.output_type().shape));
  }
  return is_only_reshaped ? row_major(rank) : natural;
}

}  // namespace

void emit_elementwise(Lowering& lowering, const FusedElementwise& code, Views operands,
                      const View& y) {
  lowering.emit("elementwise", operands, {y}, [code](const LaunchContext& context, Tensors t) {
    kernels::evaluate(context, code, t.first(t.size() - 1), t.back());
  });
  for (const View& operand : operands) lowering.allow_in_place(operand, y);
}

void Lowering::lower_chain(const kit::Chain& chain) {
  if (lower_sum_of_squares(*this, chain)) return;
  FusedElementwise code{chain.element, {}, {}};
  std::vector<View> operands;
  std::vector<Source> sources;
  for (const kit::Expr& value : chain.values) {
    if (value.op == 0) {
      const std::optional<Number>& scalar = number(value.tensor);
      sources.push_back(
          scalar ? append(Source::scalar, code.scalars, *scalar)
                 : append(Source::operand, operands, known(value.tensor).broadcast(chain.shape)));
      continue;
    }
    FusedElementwise::Expr expr{value.op, 0, {}};
    for (std::size_t i = 0; i < value.operands.size(); ++i)
      expr.sources[i] = sources[value.operands[i]];
    // Storing the result converts it.
    const bp_element element = graph().type(value.tensor).element;
    const bool wraps = chain.element == BP_I64 && element != BP_I64 && element != BP_BOOL;
    if (!value.is_result && (value.op == BP_OP_CAST || wraps)) expr.round_to = element;
    sources.push_back(append(Source::expr, code.exprs, expr));
  }

  // An axis along which no operand varies is computed once.
  const std::uint32_t tensor = chain.values.back().tensor;
  Shape shape = chain.shape;
  for (std::size_t axis = 0; axis < shape.size() && !is_output(tensor); ++axis) {
    const auto varies = [axis](const View& view) { return view.varies_along(axis); };
    if (std::ranges::none_of(operands, varies)) shape[axis] = 1;
  }
  for (View& view : operands) view.shape = shape;

  const bp_element element = stored(tensor, chain_fits_f16(*this, chain));
  // A cast to float32 has nothing to do if it is stored as narrow as it came, or is only resampled.
  const auto gathers = [&](std::uint32_t reader) {
    return graph().node(reader).op() == BP_OP_GATHER;
  };
  if (chain.values.size() == 2 && chain.values[1].op == BP_OP_CAST && operands.size() == 1 &&
      graph().type(tensor).element == BP_F32 && is_half(operands[0].element) &&
      (operands[0].element == element ||
       (!is_output(tensor) && std::ranges::all_of(readers(tensor), gathers)))) {
    return define(tensor, known(chain.values[0].tensor));
  }
  const Order order = order_of_result(*this, chain);
  if (lower_affine(*this, chain, element, order)) return;
  const View y =
      shape == chain.shape ? place(tensor, element, order) : allocate(element, shape, order);
  emit_elementwise(*this, code, operands, y);
  define(tensor, y.broadcast(chain.shape));
}

}  // namespace backplane::cuda
