#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

/// Shorter sums, such as the outer product behind rotary embeddings, gain nothing in float16, and
/// tend to need their digits.
constexpr std::int64_t least_narrowed_k = 8;

/// Whether a GEMM takes that input of the node as a factor.
bool is_factor(NodeView node, std::size_t input) {
  switch (bp_op_class_of(node.op())) {
    case BP_CLASS_ATTENTION: return input < 3;
    case BP_CLASS_CONVOLUTION: return input < 2;
    case BP_CLASS_MATMUL: {
      const Shape a = node.input_type(0).shape;
      return a[a.size() - (node.flag(BP_ATTR_TRANSPOSE_A) ? 2 : 1)] >= least_narrowed_k;
    }
    default: return node.op() == BP_OP_BLOCK_MATMUL && input == 0;
  }
}

}  // namespace

Lowering::Lowering(GraphView source, Span<kit::Constant* const> constants, Target& target)
    : Builder(source, constants, target), destinations_(source.tensor_count()) {
  for (std::uint32_t i = 0; i < source.output_count(); ++i) {
    destinations_[source.output(i).tensor] = host;
  }
  for (std::uint32_t index = source.node_count(); index-- > 0;) {
    const NodeView node = source.node(index);
    const bp_op op = node.op();
    std::uint8_t passed = 0;
    if (kit::is_view(op)) passed = host | product;
    if (op == BP_OP_CONCAT || op == BP_OP_PAD || op == BP_OP_MAX_POOL || op == BP_OP_SLICE)
      passed = host | product | convolution;
    const bool convolves = bp_op_class_of(op) == BP_CLASS_CONVOLUTION || op == BP_OP_QUANTIZED_CONV;
    for (std::size_t i = 0; i < node.inputs().size(); ++i) {
      std::uint8_t& own = destinations_[node.inputs()[i]];
      own |= destinations_[node.outputs()[0]] & passed;
      if (is_factor(node, i)) own |= product;
      if (convolves && i < 2) own |= convolution;
    }
  }
}

bool Lowering::fits_f16(std::uint32_t tensor) const {
  if (const std::optional<Number>& scalar = number(tensor)) {
    const double size = std::abs(scalar->real);
    return size == 0 || (size >= 1e-3 && size <= 8);
  }
  return fits_f16(known(tensor));
}

bool Lowering::fits_f16(const View& values) const {
  return is_narrowed(values) || values.element == BP_BOOL ||
         magnitude(values).value_or(INFINITY) <= 256;
}

bp_element Lowering::stored(std::uint32_t tensor, bool fits_f16) const {
  const bp_element declared = graph().type(tensor).element;
  const std::uint8_t readers = destinations_[tensor];
  if (!narrows() || declared != BP_F32 || (readers & host) != 0) return declared;
  return fits_f16 || (readers & product) != 0 ? bp_element{BP_F16} : declared;
}

bp_element Lowering::factor_element(NodeView node, std::int64_t k, Views factors) const {
  const bp_element declared = node.input_type(0).element;
  const auto is_too_large = [&](const View& factor) {
    return magnitude(factor).value_or(0) > 65504;
  };
  if (!narrows() || declared != BP_F32 || k < least_narrowed_k) return declared;
  return std::ranges::any_of(factors, is_too_large) ? declared : bp_element{BP_F16};
}

kit::Epilogue Lowering::with_cast(kit::Epilogue epilogue) const {
  const std::optional<NodeView> next = sole_reader(epilogue.result);
  if (next && next->op() == BP_OP_CAST &&
      kit::compute_element(next->input_type(0).element) == BP_F32 &&
      kit::compute_element(next->output_type().element) == BP_F32) {
    epilogue.pass(*next);
  }
  return epilogue;
}

Order Lowering::order_for(std::uint32_t tensor, const Order& preferred) const {
  if (is_output(tensor)) return row_major(preferred.size());
  return (destinations_[tensor] & convolution) != 0 ? channels_last(preferred.size()) : preferred;
}

View Lowering::place(std::uint32_t tensor, bp_element element, const Order& order) {
  // The other readers lose little if the part is whole vectors.
  const Shape shape = graph().type(tensor).shape;
  const bool may_share = !order.empty() && shape[order.back()] % 16 == 0;
  return allocate_strided(tensor, element, order, may_share);
}

View Lowering::result(NodeView node, const Order& preferred, bool fits_f16) {
  const std::uint32_t tensor = node.outputs()[0];
  const View y =
      allocate(stored(tensor, fits_f16), node.output_type().shape, order_for(tensor, preferred));
  define(tensor, y);
  return y;
}

}  // namespace backplane::vulkan
