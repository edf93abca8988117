// The three attention operators. No kernel keeps the scores in memory.
#include <array>

#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

struct Attention {
  View q, k, v, lengths, mask, visible, y;

  bool has_granule(std::int64_t elements) const {
    return std::ranges::all_of(Views{q, k, v},
                               [&](const View& each) { return granule(each, 3) % elements == 0; });
  }
  std::vector<Setting> settings(bp_element written, Span<const Setting> own) const {
    std::vector<Setting> all{q.element,
                             k.element,
                             mask.element,
                             written,
                             static_cast<bool>(lengths),
                             static_cast<bool>(visible),
                             has_granule(4) && y.shape[3] % 4 == 0};
    all.insert(all.end(), own.begin(), own.end());
    return all;
  }
  double work() const {
    return static_cast<double>(q.count() + y.count()) * static_cast<double>(k.shape[2]);
  }
};

/// How attention_matrices.comp fits a device.
struct FlashTiling {
  int depth, width, keys, block, subgroups, shared_runs;
};

std::optional<FlashTiling> choose_flash_tiling(const Capabilities& gpu, const Attention& a) {
  // A thread's registers hold its share of the queries, and of this many of their sums.
  constexpr std::int64_t max_width = 160;
  const MatrixShape& matrix = gpu.matrices;
  const std::int64_t depth = a.k.shape[3], width = a.v.shape[3];
  if (!matrix || matrix.k % matrix.n != 0 || depth > max_flash_depth) return std::nullopt;
  FlashTiling t{static_cast<int>(round_up(depth, matrix.k)),
                static_cast<int>(round_up(divide_up(width, divide_up(width, max_width)), matrix.n)),
                0,
                1,
                std::min(4, default_threads / gpu.subgroup),
                0};
  t.keys = gpu.is_software ? 16 : t.depth + t.width > 256 ? 32 : 64;
  for (; t.keys >= matrix.k; t.keys /= 2) {
    t.shared_runs = (2 + t.subgroups) * matrix.m * (matrix.k / 4 + 1) +
                    std::max(t.keys * (t.depth / 8 + t.width / 8 + 2),
                             t.subgroups * t.block * matrix.m * (t.depth / 8 + 1));
    if (t.shared_runs * vector_bytes <= gpu.shared_bytes) return t;
  }
  return std::nullopt;
}

AttentionParameters parameters_of(NodeView node, const Attention& a) {
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  AttentionParameters p{};
  p.batch = narrow(a.q.shape[0]);
  p.kv_heads = narrow(a.k.shape[1]);
  p.group = narrow(a.q.shape[1] / a.k.shape[1]);
  p.queries = narrow(a.q.shape[2]);
  p.keys = narrow(a.k.shape[2]);
  p.depth = narrow(a.k.shape[3]);
  p.width = narrow(a.y.shape[3]);
  std::ranges::transform(Ints(a.q.strides).first(3), p.q_strides, narrow);
  std::ranges::transform(Ints(a.k.strides).first(3), p.k_strides, narrow);
  std::ranges::transform(Ints(a.v.strides).first(3), p.v_strides, narrow);
  std::ranges::transform(Ints(a.y.strides).first(3), p.y_strides, narrow);
  std::ranges::transform(a.mask.strides, p.mask_strides, narrow);
  std::ranges::transform(a.visible.strides, p.visible_strides, narrow);
  p.lengths_stride = a.lengths ? narrow(a.lengths.strides[0]) : 0;
  p.scale = static_cast<float>(node.real(BP_ATTR_SCALE));
  p.is_causal = node.flag(BP_ATTR_CAUSAL);
  p.zeroes_nan = node.op() != BP_OP_ATTENTION && node.flag(BP_ATTR_ZERO_NAN);
  p.zeroes_hidden = node.op() == BP_OP_ATTENTION || (a.lengths && node.flag(BP_ATTR_ZERO_HIDDEN));
  return p;
}

void emit_flash(Lowering& lowering, const Attention& a, const AttentionParameters& p,
                const FlashTiling& t) {
  const MatrixShape& matrix = lowering.gpu().matrices;
  const std::int64_t groups = a.q.shape[0] * a.q.shape[1] *
                              divide_up(p.queries, std::int64_t{t.subgroups} * t.block * matrix.m) *
                              divide_up(p.width, t.width);
  lowering.emit(
      "attention matrices", {a.q, a.k, a.v, a.lengths, a.mask, a.visible}, a.y,
      Dispatch("attention_matrices",
               a.settings(a.y.element, {matrix.m, matrix.n, matrix.k, t.depth, t.width, t.keys,
                                        t.block, !lowering.gpu().is_software, t.shared_runs}),
               p)
          .in_groups(groups, t.subgroups * lowering.gpu().subgroup, a.work() / 2));
}

void emit_by_queries(Lowering& lowering, const Attention& a, AttentionParameters p) {
  const Capabilities& gpu = lowering.gpu();
  const std::int64_t queries = a.y.count() / p.width, quads = divide_up(p.width, 4);
  // On a software device, fewer sizes mean fewer pipelines.
  const auto lanes = [&](int length) {
    return power_of_two_for(divide_up(length, 4), gpu.is_software ? 32 : 8, 128);
  };
  const bool decodes = p.queries <= 2 && queries <= std::int64_t{16} * gpu.cores;
  const std::int64_t blocks = decodes ? queries
                                      : std::int64_t{p.batch} * p.kv_heads *
                                            divide_up(std::int64_t{p.queries} * p.group, 4);

  // The second step that splits need costs more than going through this many keys does.
  constexpr std::int64_t least_split = 256, max_splits = 32;
  const std::int64_t stretches = divide_up(p.keys, least_split);
  const std::int64_t splits = std::max(
      stretches > 2 ? std::min({stretches, std::int64_t{4} * gpu.cores / blocks, max_splits}) : 1,
      divide_up(stretches, 16));
  p.split_length = static_cast<int>(divide_up(stretches, splits) * least_split);
  p.splits = static_cast<int>(divide_up(p.keys, p.split_length));

  const bool is_split = p.splits > 1;
  const View y = is_split ? lowering.allocate(BP_F32, {queries, p.splits, quads + 1, 4}) : a.y;
  Dispatch dispatch =
      decodes
          ? Dispatch(
                "attention_decoding",
                a.settings(y.element, {lanes(std::max(p.depth, p.width)), gpu.is_software ? 1 : 2}),
                p)
          : Dispatch(
                "attention",
                a.settings(y.element, {lanes(p.depth), lanes(p.width), gpu.is_software ? 1 : 8}),
                p);
  lowering.emit("attention", {a.q, a.k, a.v, a.lengths, a.mask, a.visible}, y,
                std::move(dispatch).in_groups(blocks * p.splits, decodes ? default_threads : 128,
                                              a.work() * 4));
  if (!is_split) return;
  const std::array<View, 6> reads{y};
  lowering.emit("attention splits", reads, a.y,
                Dispatch("attention_splits", {0, 0, 0, a.y.element, 0, 0, p.width % 4 == 0}, p)
                    .for_each(queries * quads, std::int64_t{8} * p.splits));
}

}  // namespace

void lower_attention(Lowering& lowering, NodeView node) {
  const bool is_cached = node.op() == BP_OP_CACHED_ATTENTION;
  Attention a{};
  a.q = lowering.operand(node, 0);
  a.k = lowering.operand(node, 1);
  a.v = lowering.operand(node, 2);
  if (is_cached) a.lengths = lowering.operand(node, 3);
  const Shape scores{a.q.shape[0], a.q.shape[1], a.q.shape[2], a.k.shape[2]};
  const std::size_t first_mask = is_cached ? 4 : 3;
  if (View mask = lowering.operand(node, first_mask)) {
    // Threads read neighbouring keys.
    if (mask.rank() > 0 && mask.varies_along(mask.rank() - 1) && mask.strides.back() != 1) {
      for (std::size_t axis = 0; axis < mask.rank(); ++axis) {
        if (!mask.varies_along(axis)) mask.shape[axis] = 1;
      }
      mask = lowering.dense(mask);
    }
    a.mask = mask.broadcast(scores);
  }
  if (const View visible = lowering.operand(node, first_mask + 1))
    a.visible = visible.broadcast(scores);

  // A cache is never converted, since most of it may not be in use.
  const bool is_narrow = lowering.factor_element(node, a.q.shape[3], {a.q, a.k, a.v}) == BP_F16;
  const bool is_in_runs = a.k.shape[3] % 8 == 0 && a.v.shape[3] % 8 == 0;
  const bool suits_matrices =
      is_narrow && a.q.shape[2] > 4 &&
      (is_cached
           ? is_in_runs && a.k.element == BP_F16
           : is_in_runs || std::max({a.q.count(), a.k.count(), a.v.count()}) <= max_elements / 8);
  const std::optional<FlashTiling> flash =
      suits_matrices ? choose_flash_tiling(lowering.gpu(), a) : std::nullopt;
  const bp_element shared = a.k.element == a.v.element ? a.k.element : bp_element{BP_F32};
  for (View* each : {&a.q, &a.k, &a.v}) {
    const bp_element element = flash ? bp_element{BP_F16} : each == &a.q ? a.q.element : shared;
    const bool is_readable = flash ? granule(*each, 3) % 8 == 0 : each->is_contiguous_along(3);
    if (each->element != element || !is_readable)
      *each = lowering.arranged(*each, element, row_major(4), flash ? 8 : 1);
  }

  // With the heads of a token together, joining them afterwards moves nothing.
  const std::uint32_t tensor = node.outputs()[0];
  a.y = lowering.allocate(lowering.stored(tensor, is_narrow), node.output_type().shape,
                          lowering.is_output(tensor) ? row_major(4) : Order{0, 2, 1, 3});
  const AttentionParameters p = parameters_of(node, a);
  flash ? emit_flash(lowering, a, p, *flash) : emit_by_queries(lowering, a, p);
  lowering.define(tensor, a.y);
}

}  // namespace backplane::vulkan
