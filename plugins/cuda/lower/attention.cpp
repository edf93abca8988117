#include "kernels/attention.hpp"

#include "kernels/decoder.hpp"
#include "kernels/rows.hpp"
#include "lower/chunks.hpp"
#include "lower/gemm.hpp"

namespace backplane::cuda {
namespace {

/// Scores grow with the square of the length. This many still keep any GPU busy.
constexpr std::int64_t max_stored_scores = std::int64_t{1} << 26;

struct AttentionOperands {
  View q, k, v;
  View mask, visible;  ///< Optional, and broadcast to the scores' shape.
  View lengths = {};
};

kernels::Softmax softmax_of(NodeView node) {
  using Zeros = kernels::Softmax::Zeros;
  const bp_op op = node.op();
  Zeros zeros = Zeros::never;
  if (op == BP_OP_ATTENTION || (op == BP_OP_CACHED_ATTENTION && node.flag(BP_ATTR_ZERO_HIDDEN)))
    zeros = Zeros::if_all_hidden;
  if (op != BP_OP_ATTENTION && node.flag(BP_ATTR_ZERO_NAN)) zeros = Zeros::if_nan;
  return {.zeros = zeros, .causal = node.flag(BP_ATTR_CAUSAL), .scale = node.real(BP_ATTR_SCALE)};
}

/// The heads of a token lie together, which is how the next layer reads them.
View allocate_by_token(Lowering& lowering, bp_element element, const Shape& shape) {
  return lowering.allocate(element, shape, {0, 2, 1, 3});
}

View fused_attention(Lowering& lowering, const kernels::Softmax& options, AttentionOperands x,
                     bp_element element) {
  // Multi-query attention broadcasts one head, which the kernels take as a group.
  if (!x.k.varies_along(1) && !x.v.varies_along(1)) {
    x.k = x.k.narrowed(1, 0, 1);
    x.v = x.v.narrowed(1, 0, 1);
  }
  const std::int64_t size = x.q.shape[3], padded = round_up(size, 8);
  const auto allocate = [&](Shape shape) {
    shape[3] = padded;
    return allocate_by_token(lowering, element, shape);
  };
  const auto heads = [&](const View& view) {
    if (size == padded) return in_aligned_rows(lowering, view, element);
    const View whole = allocate(view.shape);
    lowering.fill({}, whole);
    lowering.copy(view, whole.narrowed(3, 0, size));
    return whole;
  };
  // A lane reads neighbouring keys of a mask.
  View mask = x.mask;
  if (mask && mask.strides[3] > 1) {
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (!mask.varies_along(axis)) mask = mask.narrowed(axis, 0, 1);
    }
    mask = lowering.arranged(mask, mask.element).broadcast(x.mask.shape);
  }
  const View y = allocate(x.q.shape);
  lowering.emit("attention", {heads(x.q), heads(x.k), heads(x.v), mask, x.visible, x.lengths}, {y},
                [options, allows_tf32 = lowering.graph().precision() != BP_PRECISION_F32](
                    const LaunchContext& context, Tensors t) {
                  kernels::fused_attention(context, options, {t[0], t[1], t[2], t[3], t[4], t[5]},
                                           allows_tf32, t[6]);
                });
  return y.narrowed(3, 0, size);
}

View decoding_attention(Lowering& lowering, const kernels::Softmax& options,
                        const AttentionOperands& x, bp_element element) {
  const bp_element cached = x.k.element == x.v.element ? x.k.element : bp_element{BP_F32};
  const kernels::KeySplit split(lowering.target.gpu, x.q.shape, x.k.shape,
                                is_half(element) && cached == element && !x.mask);
  const View y = allocate_by_token(lowering, element, x.q.shape);
  lowering.emit(
      "decoding_attention",
      {in_aligned_rows(lowering, x.q, x.q.element), in_aligned_rows(lowering, x.k, cached),
       in_aligned_rows(lowering, x.v, cached), x.mask, x.visible, x.lengths},
      {y, lowering.workspace(split.workspace_bytes(x.q.shape))},
      [options, split](const LaunchContext& context, Tensors t) {
        kernels::decoding_attention(context, options, split, {t[0], t[1], t[2], t[3], t[4], t[5]},
                                    t[6], t[7].data);
      });
  return y;
}

View unfused_attention(Lowering& lowering, const kernels::Softmax& options,
                       const AttentionOperands& x, bp_element element) {
  Shape shape = x.q.shape;
  shape[3] = x.k.shape[2];
  const View scores = lowering.allocate(compute_element(element), shape);
  emit_batched_matmul(lowering, x.q, x.k.swapped(2, 3), element, {}, scores);
  const View weights = lowering.allocate(element, shape);
  lowering.emit("softmax", {scores, x.mask, x.visible}, {weights},
                [options](const LaunchContext& context, Tensors t) {
                  kernels::masked_softmax(context, options, t[0], t[1], t[2], t[3]);
                });
  shape[3] = x.v.shape[3];
  const View y = lowering.allocate(element, shape);
  emit_batched_matmul(lowering, weights, x.v, element, {}, y);
  return y;
}

View chunked_attention(Lowering& lowering, kernels::Softmax options, const AttentionOperands& x,
                       bp_element element, const Shape& shape) {
  const View y = lowering.allocate(element, shape);
  for (const Chunk& c : chunks_of(Ints(shape).first(3), max_stored_scores / x.k.shape[2])) {
    options.first_query = static_cast<int>(c.starts[2]);
    const AttentionOperands part{c.of(x.q, 3), c.of(x.k, 2), c.of(x.v, 2), c.of(x.mask, 3),
                                 c.of(x.visible, 3)};
    lowering.copy(unfused_attention(lowering, options, part, element), c.of(y, 3));
  }
  return y;
}

}  // namespace

View in_aligned_rows(Lowering& lowering, const View& view, bp_element element) {
  const bool suits = view.element == element && is_aligned(view) && has_aligned_rows(view);
  return suits ? view : lowering.arranged(view, element);
}

std::string why_not_cached_attention(NodeView node) {
  const std::int64_t size = node.input_type(0).shape[3];
  if (size == node.output_type().shape[3] && size % 8 == 0 &&
      size <= kernels::max_decoding_head_size)
    return {};
  return concat("the kernels need one size of heads, a multiple of 8 up to ",
                kernels::max_decoding_head_size);
}

void lower_attention(Lowering& lowering, NodeView node) {
  const bool is_cached = node.op() == BP_OP_CACHED_ATTENTION;
  const std::size_t mask = is_cached ? 4 : 3;
  AttentionOperands x{
      lowering.operand(node, 0),        lowering.operand(node, 1),
      lowering.operand(node, 2),        lowering.operand(node, mask),
      lowering.operand(node, mask + 1), is_cached ? lowering.operand(node, 3) : View{}};
  const bp_element element = lowering.factor_element(node, {x.q, x.k, x.v});
  const Shape shape = node.output_type().shape;
  const Shape scores{shape[0], shape[1], shape[2], x.k.shape[2]};
  if (x.mask) x.mask = x.mask.broadcast(scores);
  if (x.visible) x.visible = x.visible.broadcast(scores);
  const kernels::Softmax options = softmax_of(node);

  const std::int64_t head_size = x.q.shape[3];
  // A narrow cache would have to be widened whole.
  const bool fuses =
      head_size == shape[3] && (is_half(element) || !is_half(x.k.element)) &&
      kernels::has_fused_attention(lowering.target.gpu, element, round_up(head_size, 8)) &&
      std::max(x.q.count(), x.k.count()) / head_size * round_up(head_size, 8) <= max_elements;
  const std::uint32_t y = node.outputs()[0];
  // A tile of the fused kernel has 16 queries, and nothing splits its keys.
  constexpr std::int64_t max_decoded = 4;
  if (is_cached && (!fuses || shape[2] <= max_decoded)) {
    return lowering.define(y, decoding_attention(lowering, options, x, element));
  }
  if (fuses) return lowering.define(y, fused_attention(lowering, options, x, element));
  lowering.define(y, product(scores) <= max_stored_scores
                         ? unfused_attention(lowering, options, x, element)
                         : chunked_attention(lowering, options, x, element, shape));
}

}  // namespace backplane::cuda
