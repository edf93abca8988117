#include "lower/gemm.hpp"

namespace backplane::cuda {
namespace {

void emit_kernel(Lowering& lowering, const std::shared_ptr<const Kernel>& kernel, Views reads,
                 const View& y) {
  lowering.emit(kernel->name, reads, {y, lowering.workspace(kernel->workspace_bytes)},
                [kernel](const LaunchContext& context, Tensors t) { kernel->launch(context, t); });
}

Gemm plain_gemm(const Lowering& lowering, Gemm gemm, const View& a, const View& b, const View& y) {
  gemm.a = a;
  gemm.b = b;
  gemm.y = y;
  gemm.allows_tf32 = (gemm.groups == 1 || lowering.target.gpu.has_async_mma()) &&
                     a.element == BP_F32 && lowering.graph().precision() != BP_PRECISION_F32;
  gemm.b_is_constant = lowering.is_constant(b);
  return gemm;
}

View bias_of(Lowering& lowering, const Epilogue& epilogue, const View& y) {
  return epilogue.bias ? lowering.arranged(epilogue.bias, y.element) : View{};
}

View residual_of(const Epilogue& epilogue, const View& y) {
  return epilogue.residual ? View{y, epilogue.residual.storage, epilogue.residual.offset} : View{};
}

/// A GPU without bfloat16 computes such a GEMM in float32.
bool needs_widening(const Lowering& lowering, const View& a) {
  return a.element == BP_BF16 && !lowering.target.gpu.has_bf16();
}

View widened(Lowering& lowering, const Gemm& kind, const View& factor) {
  const std::size_t rank = factor.rank();
  return lowering.arranged(factor, BP_F32,
                           kind.op == BP_OP_MATMUL ? row_major(rank) : channels_last(rank));
}

/// False if no kernel takes the epilogue.
bool emit_fused(Lowering& lowering, Gemm gemm, const View& a, const View& b,
                const Epilogue& epilogue, const View& y) {
  if (needs_widening(lowering, a)) return false;
  gemm.bias = static_cast<bool>(epilogue.bias);
  gemm.residual = residual_of(epilogue, y);
  gemm.epilogue.activation = epilogue.activation;
  const auto kernel = lowering.target.choose(gemm);
  if (!kernel) return false;
  emit_kernel(lowering, kernel,
              {a, b, bias_of(lowering, epilogue, y), residual_of(epilogue, y), {}, {}, {}}, y);
  return true;
}

/// The epilogue as a pass of its own.
void emit_epilogue(Lowering& lowering, const View& sums, const View& bias, const View& residual,
                   Activation::Kind activation, const View& y) {
  using Source = kernels::FusedElementwise::Source;
  kernels::FusedElementwise chain{compute_element(y.element), {}, {}};
  std::vector<View> operands{sums};
  Source value{Source::operand, 0};
  const auto apply = [&](bp_op op, Source other) {
    chain.exprs.push_back({op, 0, {value, other}});
    value = {Source::expr, static_cast<std::uint8_t>(chain.exprs.size() - 1)};
  };
  if (!bias && !residual) apply(BP_OP_CAST, {});
  for (const View& term : {bias, residual}) {
    if (!term) continue;
    apply(BP_OP_ADD, {Source::operand, static_cast<std::uint8_t>(operands.size())});
    operands.push_back(term);
  }
  if (activation == Activation::relu) apply(BP_OP_RELU, {});
  if (activation == Activation::gelu_tanh) apply(BP_OP_GELU_TANH, {});
  emit_elementwise(lowering, chain, operands, y);
}

}  // namespace

void define_result(Lowering& lowering, const Epilogue& epilogue, const View& y) {
  lowering.define_fused(epilogue,
                        lowering.reshaped(y, lowering.graph().type(epilogue.result).shape));
}

std::int64_t row_alignment(const Lowering& lowering, bp_element element) {
  if (is_half(element)) return 8;
  return element == BP_F32 && lowering.graph().precision() != BP_PRECISION_F32 ? 4 : 1;
}

void emit_gemm(Lowering& lowering, const Gemm& kind, const View& a, const View& b,
               const Epilogue& epilogue, const View& y) {
  if (emit_fused(lowering, plain_gemm(lowering, kind, a, b, y), a, b, epilogue, y)) return;

  const bool widens = needs_widening(lowering, a);
  const View left = widens ? widened(lowering, kind, a) : a,
             right = widens ? widened(lowering, kind, b) : b;
  View sums = lowering.allocate(widens ? bp_element{BP_F32} : y.element, y.shape);
  if (y.is_dense(y.order())) sums.strides = y.strides;
  emit_kernel(lowering, lowering.target.choose(plain_gemm(lowering, kind, left, right, sums)),
              {left, right, {}, {}, {}, {}, {}}, sums);
  View bias = bias_of(lowering, epilogue, y);
  if (bias) {
    Shape channels = Shape::filled(y.rank(), 1);
    channels[kind.op == BP_OP_MATMUL ? 2 : 1] = bias.count();
    bias = lowering.reshaped(bias, channels).broadcast(y.shape);
  }
  emit_epilogue(lowering, sums, bias, residual_of(epilogue, y), epilogue.activation.kind, y);
}

bool emit_whole(Lowering& lowering, const Product& product, const Fusion& fusion) {
  const Affine& a = product.a;
  if (needs_widening(lowering, a.x)) return false;
  const TensorType type = lowering.graph().type(fusion.result);
  const bool is_matmul = product.kind.op == BP_OP_MATMUL;
  const std::size_t axis = is_matmul ? 2 : 1;
  Shape shape = product.sums.shape;
  shape[axis] = type.shape[is_matmul ? type.rank() - 1 : 1];
  const std::optional<View> residual = fusion.residual ? fusion.residual.reshaped(shape) : View{};
  if (!residual) return false;

  Gemm gemm = plain_gemm(lowering, product.kind, a.x, product.b, {});
  gemm.bias = static_cast<bool>(fusion.bias);
  gemm.residual = *residual;
  gemm.epilogue = {fusion.activation, fusion.merge, fusion.factor};
  gemm.prologue = {{a.centre}, {a.scale}, {a.shift}, a.activation};
  const auto kernel_for = [&](const std::optional<View>& y) {
    if (y) gemm.y = *y;
    return y && is_aligned(*y) ? lowering.target.choose(gemm) : nullptr;
  };
  const auto emit = [&](const std::shared_ptr<const Kernel>& kernel, const View& y,
                        const View& result) {
    emit_kernel(
        lowering, kernel,
        {a.x, product.b, bias_of(lowering, fusion, y), *residual, a.centre, a.scale, a.shift}, y);
    lowering.define_fused(fusion, result);
    return true;
  };

  // A small output is not worth a slower kernel, or starting a library.
  constexpr std::uint64_t large_output_bytes = 1 << 20;
  if (lowering.is_output(fusion.result) && type.bytes() >= large_output_bytes &&
      is_half(product.sums.element)) {
    if (const auto kernel = kernel_for(View{Layout::dense(type.element, shape)})) {
      const View result = lowering.allocate(type.element, type.shape);
      return emit(kernel, lowering.reshaped(result, shape), result);
    }
  }
  const bp_element element = fusion.residual ? fusion.residual.element : product.sums.element;
  const Order order = kit::with_innermost(shape.size(), axis);
  if (!gemm.epilogue.is_gated() && shape != product.sums.shape) {
    const auto kernel = kernel_for(View{product.sums});
    if (!kernel) return false;
    const View y = lowering.allocate(element, product.sums.shape, order);
    return emit(kernel, y, lowering.reshaped(y.narrowed(axis, 0, shape[axis]), type.shape));
  }
  const auto kernel = kernel_for(View{Layout::dense(element, shape, order)});
  if (!kernel) return false;
  if (!is_matmul) {
    const View place = lowering.place(fusion.result, element, channels_last(type.rank()));
    const std::optional<View> y = place.reshaped(shape);
    if (const auto strided = has_aligned_pixels(place) ? kernel_for(y) : nullptr)
      return emit(strided, y.value(), place);
  }
  const View y = lowering.allocate(element, shape, order);
  return emit(kernel, y, lowering.reshaped(y, type.shape));
}

View stacked(Lowering& lowering, Views parts, const std::vector<std::int64_t>& starts,
             bp_element element, const Shape& shape) {
  if (parts.size() == 1 && parts[0].shape == shape) return lowering.arranged(parts[0], element);
  return lowering.derive(concat("stack ", Ints(starts)), parts, Layout::dense(element, shape),
                         [starts](const Stream& stream, Tensors t) {
                           const Tensor& whole = t.back();
                           kernels::fill(stream, {}, whole);
                           for (std::size_t i = 0; i < starts.size(); ++i) {
                             Tensor part = whole;
                             part.shape = t[i].shape;
                             part.data += starts[i] * whole.strides[0] * whole.element_size();
                             kernels::copy(stream, t[i], part);
                           }
                         });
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
