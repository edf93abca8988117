#include "lower/products.hpp"

namespace backplane::cuda {
namespace {

/// The term as a vector, if it varies along that axis alone.
View as_vector(const View& term, std::size_t along) {
  for (std::size_t axis = 0; axis < term.rank(); ++axis) {
    if (axis != along && term.strides[axis] != 0) return {};
  }
  if (term.strides[along] == 0 && term.shape[along] > 1) return {};
  return {{term.element, {term.shape[along]}, {term.strides[along]}}, term.storage, term.offset};
}

bool take_sum(const Lowering& lowering, NodeView sum, const Layout& y, std::size_t channel_axis,
              bool is_padded, Epilogue& epilogue) {
  const View& other = lowering.known(sum.inputs()[sum.inputs()[0] == epilogue.result ? 1 : 0]);
  if (!other || sum.output_type().shape != y.shape) return false;
  const View term = other.broadcast_to(y.shape);
  // A mask can look like a bias, but would not survive float16.
  if (const View bias = as_vector(term, channel_axis);
      bias && !epilogue.bias && (bias.element == y.element || lowering.is_tame(bias))) {
    epilogue.bias = bias;
    return true;
  }
  if (epilogue.residual || term.element != y.element || !term.lies_like(y) || !term.is_aligned() ||
      is_padded) {
    return false;
  }
  epilogue.residual = term;
  return true;
}

Activation activation_of(NodeView node, bp_element element) {
  if (node.op() == BP_OP_RELU) return Activation::relu;
  // The fused GELU is the tanh form, with a fast tanh. It is within 0.0005 of either form, which is
  // no more than a precision of 16 bits gives away on a value near 1.
  const bool is_gelu = node.op() == BP_OP_GELU || node.op() == BP_OP_GELU_TANH;
  const bool is_narrowed = is_half(element) && node.output_type().element == BP_F32;
  return is_gelu && is_narrowed ? Activation::gelu_tanh : Activation::none;
}

void emit_kernel(Lowering& lowering, const std::shared_ptr<const Kernel>& kernel, Views reads,
                 const View& y) {
  lowering.emit(kernel->name, reads, {y, lowering.workspace(kernel->workspace_bytes)},
                [kernel](const Lane& lane, Tensors t) { kernel->launch(lane, t); });
}

/// The epilogue as a pass of its own.
void emit_epilogue(Lowering& lowering, const View& sums, const View& bias, const View& residual,
                   Activation activation, const View& y) {
  using Source = kernels::Formula::Source;
  kernels::Formula formula{working_element(y.element), {}, {}};
  std::vector<View> operands{sums};
  Source value{Source::operand, 0};
  const auto apply = [&](bp_op op, Source other) {
    formula.terms.push_back({op, 0, {value, other}});
    value = {Source::term, static_cast<std::uint8_t>(formula.terms.size() - 1)};
  };
  for (const View& term : {bias, residual}) {
    if (!term) continue;
    apply(BP_OP_ADD, {Source::operand, static_cast<std::uint8_t>(operands.size())});
    operands.push_back(term);
  }
  if (activation == Activation::relu) apply(BP_OP_RELU, {});
  if (activation == Activation::gelu_tanh) apply(BP_OP_GELU_TANH, {});
  lowering.emit("elementwise", operands, {y}, [formula](const Lane& lane, Tensors t) {
    kernels::evaluate(lane, formula, t.first(t.size() - 1), t.back());
  });
}

}  // namespace

Epilogue find_epilogue(const Lowering& lowering, NodeView node, Layout y, const View& bias,
                       bool is_padded) {
  Epilogue epilogue{bias, {}, Activation::none, {}, node.outputs()[0]};
  const bool is_matmul = node.op() == BP_OP_MATMUL;
  while (is_float(y.element) && epilogue.activation == Activation::none) {
    const std::optional<NodeView> next = lowering.analysis.sole_reader(epilogue.result);
    if (!next || lowering.is_lowered(next->index())) break;
    if (next->op() == BP_OP_RESHAPE) {
      const Shape shape = next->output_type().shape;
      if (!is_matmul || shape.empty() || shape.back() != y.shape.back() || !y.reshape(shape)) break;
    } else if (next->op() == BP_OP_ADD) {
      if (!take_sum(lowering, *next, y, is_matmul ? y.rank() - 1 : 1, is_padded, epilogue)) break;
    } else {
      epilogue.activation = activation_of(*next, y.element);
      if (epilogue.activation == Activation::none) break;
    }
    epilogue.nodes.push_back(next->index());
    epilogue.result = next->outputs()[0];
  }
  return epilogue;
}

void define_result(Lowering& lowering, const Epilogue& epilogue, const View& y) {
  for (const std::uint32_t node : epilogue.nodes) lowering.mark_lowered(node);
  lowering.define(epilogue.result,
                  lowering.reshaped(y, lowering.graph.type(epilogue.result).shape));
}

std::int64_t row_alignment(const Lowering& lowering, bp_element element) {
  if (is_half(element)) return 8;
  return element == BP_F32 && lowering.graph.precision() != BP_PRECISION_F32 ? 4 : 1;
}

void emit_product(Lowering& lowering, const Product& kind, const View& a, const View& b,
                  const Epilogue& epilogue, const View& y) {
  const View bias = epilogue.bias ? lowering.arranged(epilogue.bias, y.element) : View{};
  const View residual =
      epilogue.residual ? View{y, epilogue.residual.storage, epilogue.residual.offset} : View{};
  Product plain = kind;
  plain.a = a;
  plain.b = b;
  plain.y = y;
  plain.allows_tf32 = a.element == BP_F32 && lowering.graph.precision() != BP_PRECISION_F32;
  plain.b_is_constant = lowering.is_constant(b);
  Product fused = plain;
  fused.bias = static_cast<bool>(bias);
  fused.residual = static_cast<bool>(residual);
  fused.activation = epilogue.activation;
  if (const auto kernel = lowering.target.chooser.choose(fused)) {
    return emit_kernel(lowering, kernel, {a, b, bias, residual}, y);
  }

  const View sums{y, lowering.allocate(y.element, y.shape).storage};
  emit_kernel(lowering, lowering.target.chooser.choose(plain), {a, b, {}, {}}, sums);
  Shape channels = Shape::filled(y.rank(), 1);
  if (bias) channels[plain.op == BP_OP_MATMUL ? 2 : 1] = bias.count();
  emit_epilogue(lowering, sums,
                bias ? lowering.reshaped(bias, channels).broadcast_to(y.shape) : bias, residual,
                epilogue.activation, y);
}

View folded(Lowering& lowering, const View& x, const Window& block, bp_element element,
            const Shape& shape) {
  return lowering.derive(concat("fold ", block.size, block.strides, block.pads_before), {x},
                         Layout::dense(element, shape, channels_last(4)),
                         [block](const Stream& stream, Tensors t) {
                           kernels::fold_blocks(stream, t[0], block, t[1]);
                         });
}

}  // namespace backplane::cuda
