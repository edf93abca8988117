#include "lower/lowering.hpp"

namespace backplane::cuda {
namespace {

constexpr float max_float16 = 65504;
constexpr float max_narrowed_constant = 256;

/// Whether a product's sums are long enough for 16-bit operands to be any faster. Short ones, such
/// as the outer product behind rotary embeddings, tend to be those that need their digits.
bool gains_by_narrowing(NodeView node) {
  if (node.op() != BP_OP_MATMUL) return true;
  const Shape a = node.input_type(0).shape;
  return a[a.size() - (node.flag(BP_ATTR_TRANSPOSE_A) ? 2 : 1)] >= 8;
}

/// How many of its first inputs go to a GEMM as they are.
std::size_t factor_count(bp_op op) {
  if (bp_op_class_of(op) == BP_CLASS_ATTENTION) return 3;
  if (op == BP_OP_ATTENTION_GRAD) return 5;
  if (op == BP_OP_BLOCK_MATMUL) return 1;
  return op == BP_OP_MATMUL || convolves(op) ? 2 : 0;
}

/// Whether an input had best lie as the result does.
bool keeps_channels(NodeView node, std::size_t input) {
  if (kit::is_elementwise(node.op()))
    return node.input_type(input).shape == node.output_type().shape;
  const bool resamples = node.op() == BP_OP_GATHER && node.input_type(1).rank() == 1 &&
                         node.integer(BP_ATTR_AXIS) >= 2;
  if (node.op() == BP_OP_BATCH_NORM_GRAD) return input < 2;
  return input == 0 && (resamples || node.op() == BP_OP_AVG_POOL);
}

void spread_reach(NodeView node, std::vector<Lowering::Reach>& reaches) {
  const bp_op op = node.op();
  const Lowering::Reach result = reaches[node.outputs()[0]];
  const bool keeps_axes = op == BP_OP_CONCAT || op == BP_OP_PAD || op == BP_OP_MAX_POOL;
  const std::size_t factors = factor_count(op);
  for (std::size_t i = 0; i < node.inputs().size(); ++i) {
    Lowering::Reach& input = reaches[node.inputs()[i]];
    if (kit::is_view(op) || keeps_axes) {
      input.output |= result.output;
      input.gemm |= result.gemm;
      input.convolution |= (keeps_axes || op == BP_OP_SLICE) && result.convolution;
    } else if (keeps_channels(node, i)) {
      input.convolution |= result.convolution;
    } else if (i < factors) {
      input.gemm |= gains_by_narrowing(node);
      input.convolution |= convolves(op);
    }
  }
}

}  // namespace

bp_element narrow_element(bp_precision precision, const Capabilities& gpu) {
  if (precision == BP_PRECISION_F16) return BP_F16;
  return precision == BP_PRECISION_BF16 && gpu.has_bf16() ? BP_BF16 : BP_F32;
}

Lowering::Lowering(GraphView source, Span<kit::Constant* const> constants, const Target& device)
    : Builder(source, constants, device),
      narrow_(narrow_element(source.precision(), device.gpu)),
      reaches_(source.tensor_count()) {
  for (std::uint32_t i = 0; i < source.output_count(); ++i)
    reaches_[source.output(i).tensor].output = true;
  for (std::uint32_t i = source.node_count(); i-- > 0;) spread_reach(source.node(i), reaches_);
}

Order Lowering::order_for(std::uint32_t tensor, const Layout& source) const {
  if (is_output(tensor)) return row_major(source.rank());
  return reaches(tensor).convolution ? channels_last(source.rank()) : source.order();
}

View Lowering::result(NodeView node, const Order& order, bool fits_f16) {
  const std::uint32_t tensor = node.outputs()[0];
  const Shape shape = node.output_type().shape;
  define(tensor, allocate(stored(tensor, fits_f16), shape,
                          is_output(tensor) ? row_major(shape.size()) : order));
  return known(tensor);
}

bool Lowering::fits_f16(const View& view) const {
  const std::optional<float> largest = magnitude(view);
  return is_narrowed(view) || view.element == BP_BOOL ||
         (largest && *largest <= max_narrowed_constant);
}

bp_element Lowering::stored(std::uint32_t tensor, bool fits_f16) const {
  const bp_element element = graph().type(tensor).element;
  const Reach& reach = reaches(tensor);
  const bool narrows = element == BP_F32 && !reach.output && (reach.gemm || fits_f16);
  return narrows ? narrow_ : element;
}

bp_element Lowering::factor_element(NodeView node, Views factors) const {
  const bp_element element = node.output_type().element;
  const auto overflows = [&](const View& factor) {
    return factor && narrow_ == BP_F16 && magnitude(factor).value_or(0) > max_float16;
  };
  const bool narrows = element == BP_F32 && gains_by_narrowing(node) &&
                       std::none_of(factors.begin(), factors.end(), overflows);
  return narrows ? narrow_ : element;
}

}  // namespace backplane::cuda
