// Finds softmax(q k' scale + mask) v. Exporters scale any of the three, add masks or select by
// them, fold the heads into the batch, widen the softmax, and guard it against NaN.
#include <cmath>

#include "passes/rules.hpp"
#include "passes/triangles.hpp"

namespace backplane::nn {
namespace {

/// select(visible, q k' scale, 0) + mask. The last two may be missing, `visible` first.
struct Scores {
  Expr q, k;
  double scale;
  Expr mask = {};
  Expr visible = {};
  /// Of their softmax: whether NaN is replaced by 0.
  bool zero_nan = false;
  /// Whether those past the matcher's length are hidden as well.
  bool ends_at_length = false;
};

Shape batch_of(const Shape& shape) { return Ints(shape).first(shape.size() - 2); }

Shape with_batch(Shape batch, const Shape& shape) {
  batch.push_back(shape[shape.size() - 2]);
  batch.push_back(shape.back());
  return batch;
}

bool keeps_matrices(Expr reshape) {
  return reshape.is(BP_OP_RESHAPE) && reshape.rank() >= 2 && reshape[0].rank() >= 2 &&
         with_batch({}, reshape.shape()) == with_batch({}, reshape[0].shape());
}

/// From one float to another with more bytes, or with fewer.
bool is_float_cast(Expr expr, bool widens) {
  if (!expr.is(BP_OP_CAST) || !is_float(expr[0].element()) || !is_float(expr.element()))
    return false;
  const std::size_t from = bp_element_size(expr[0].element());
  const std::size_t to = bp_element_size(expr.element());
  return widens ? from < to : to < from;
}

/// Whether it is x where x equals itself, and 0 elsewhere.
bool is_nan_guard(Expr expr) {
  return expr.is(BP_OP_SELECT) && expr[2].uniform() == 0 && expr[0].is(BP_OP_EQUAL) &&
         expr[0][0] == expr[1] && expr[0][1] == expr[1];
}

/// A factor that can move across a product without much changing where that overflows.
bool is_moderate(double factor) { return factor >= 0x1p-16 && factor <= 0x1p16; }

/// Whether it is so large that time matters more than rounding just as the file does.
bool is_large(Expr expr) { return expr.type().count() > (1 << 16); }

/// The scalar, if the condition is that a position on the first axis of that shape is below it.
Expr length_in(Rewriter& rewriter, Expr condition, const Shape& shape) {
  const bool compares = condition.is(BP_OP_LESS) && condition[0].shape() == shape &&
                        condition[1].type() == TensorType{BP_I64, {}};
  const bool counts =
      compares && (condition[0].is(BP_OP_IOTA) ? condition[0].node().integer(BP_ATTR_AXIS) == 0
                                               : rewriter.counts_up(condition[0]));
  return counts ? condition[1] : Expr();
}

/// Values that are zeroed from some row on, as they were before that.
struct Cached {
  Expr values, length = {};
};

Cached without_zeroing(Rewriter& rewriter, Expr v) {
  if (v.is(BP_OP_BROADCAST) && v[0].rank() >= 2 &&
      with_batch({}, v.shape()) == with_batch({}, v[0].shape())) {
    const Cached inner = without_zeroing(rewriter, v[0]);
    return {rewriter.broadcast(inner.values, v.shape()), inner.length};
  }
  if (!v.is(BP_OP_SELECT) || v[2].uniform() != 0 || v[1].shape() != v.shape()) return {v};
  const Expr length = length_in(rewriter, v[0], {v.shape()[v.rank() - 2], 1});
  return {length ? v[1] : v, length};
}

class PatternMatcher {
 public:
  /// `length` may be no expression.
  PatternMatcher(Rewriter& rewriter, Expr length) : rewriter_(rewriter), length_(length) {}

  /// The scores of which the expression is the softmax, with the expression's batch axes.
  std::optional<Scores> weights(Expr expr, int depth = 0) {
    if (depth == max_depth) return {};
    if (keeps_matrices(expr)) return regrouped(weights(expr[0], depth + 1), expr.shape());
    if (is_float_cast(expr, false)) return weights(expr[0], depth + 1);
    if (is_nan_guard(expr)) {
      std::optional<Scores> found = weights(expr[1], depth + 1);
      if (found) found->zero_nan = true;
      return found;
    }
    if (!expr.is(BP_OP_SOFTMAX) ||
        expr.node().integer(BP_ATTR_AXIS) + 1 != std::int64_t(expr.rank())) {
      return {};
    }
    const Expr x = is_float_cast(expr[0], true) ? expr[0][0] : expr[0];
    const bool ends = length_ && x.is(BP_OP_SELECT) && x[2].uniform() == -INFINITY &&
                      x[1].shape() == x.shape() &&
                      length_in(rewriter_, x[0], {x.shape().back()}) == length_;
    std::optional<Scores> found = scores(ends ? x[1] : x, 0);
    if (found) found->ends_at_length = ends;
    return found;
  }

  /// The same scores with other batch axes, of the same size in all.
  std::optional<Scores> regrouped(std::optional<Scores> found, const Shape& shape) {
    if (!found) return {};
    const Shape old_batch = batch_of(found->q.shape());
    const Shape batch = batch_of(shape);
    const auto regroup = [&](Expr x) { return rewriter_.reshape(x, with_batch(batch, x.shape())); };
    for (Expr* mask : {&found->mask, &found->visible}) {
      if (!*mask) continue;
      Shape own = Shape::filled(old_batch.size() + 2 - mask->rank(), 1);
      for (const std::int64_t extent : mask->shape()) own.push_back(extent);
      *mask = rewriter_.reshape(*mask, own);
      if (product(batch_of(own)) == 1) {
        *mask = rewriter_.reshape(*mask, with_batch(Shape::filled(batch.size(), 1), own));
      } else if (batch != old_batch) {
        *mask = regroup(rewriter_.broadcast(*mask, with_batch(old_batch, own)));
      }
    }
    found->q = regroup(found->q);
    found->k = regroup(found->k);
    return found;
  }

 private:
  static constexpr int max_depth = 8;

  std::optional<Scores> scores(Expr expr, int depth) {
    if (depth == max_depth) return {};
    if (expr.is(BP_OP_MATMUL)) return from_product(expr);
    if (keeps_matrices(expr)) return regrouped(scores(expr[0], depth + 1), expr.shape());
    if (expr.is(BP_OP_ADD) || expr.is(BP_OP_SELECT)) return from_masking(expr, depth);
    if ((length_ || is_large(expr)) && is_float_cast(expr, true)) {
      std::optional<Scores> found = scores(expr[0], depth + 1);
      if (!found) return {};
      for (Expr* part : {&found->q, &found->k, &found->mask}) {
        if (*part) *part = rewriter_.add_like(expr, {*part});
      }
      return found;
    }
    const auto [factor, core] = split_factor(expr);
    auto found = core == expr ? std::nullopt : scores(core, depth + 1);
    if (!found || !is_moderate(factor)) return {};
    found->scale *= factor;
    if (found->mask) {
      found->mask =
          rewriter_.add(BP_OP_MUL, {found->mask, rewriter_.scalar(expr.element(), factor)});
    }
    return found;
  }

  std::optional<Scores> from_product(Expr expr) {
    const auto operand = [&](Expr whole) {
      const Scaled split = split_factor(whole);
      // In 16 bits, rounding the scaled operand shows in the result. But scaling a KV cache, or
      // the operands of many scores, would cost a copy.
      int exponent = 0;
      const bool is_exact = length_ || is_large(expr) || bp_element_size(whole.element()) > 2 ||
                            std::frexp(split.factor, &exponent) == 0.5;
      return is_exact && is_moderate(split.factor) ? split : Scaled{1, whole};
    };
    const Scaled a = operand(expr[0]);
    const Scaled b = operand(expr[1]);
    // A plugin does better with a product by its weights, which it can pack.
    if (b.core.is_constant() || batch_of(a.core.shape()) != batch_of(b.core.shape())) return {};
    const bool transpose_a = expr.node().flag(BP_ATTR_TRANSPOSE_A);
    const bool transpose_b = expr.node().flag(BP_ATTR_TRANSPOSE_B);
    return Scores{transpose_a ? rewriter_.transpose_matrices(a.core) : a.core,
                  transpose_b ? b.core : rewriter_.transpose_matrices(b.core), a.factor * b.factor};
  }

  std::optional<Scores> from_masking(Expr expr, int depth) {
    const bool selects = expr.is(BP_OP_SELECT);
    const std::size_t first = expr.arity() - 2;
    for (std::size_t side = 0; side < 2; ++side) {
      const Expr kept = expr[first + side];
      const Expr other = expr[first + 1 - side];
      if (kept.shape() != expr.shape()) continue;
      // A condition on the scores themselves would have them computed twice.
      if (selects && (!other.uniform() || reads_directly(expr[0], kept))) continue;
      auto found = scores(kept, depth + 1);
      if (!found) continue;
      if (selects) {
        select(*found, side == 0 ? expr[0] : rewriter_.add(BP_OP_NOT, {expr[0]}), other);
      } else {
        found->mask = found->mask ? rewriter_.add(BP_OP_ADD, {found->mask, other}) : other;
      }
      found->mask = found->mask.unbroadcast();
      return found;
    }
    return {};
  }

  static bool reads_directly(Expr reader, Expr operand) {
    for (std::size_t i = 0; reader.op() != 0 && i < reader.arity(); ++i) {
      if (reader[i] == operand) return true;
    }
    return false;
  }

  /// Keeps the scores where the condition holds, and replaces the others.
  void select(Scores& found, Expr condition, Expr replacement) {
    const Expr earlier = found.mask ? found.mask : rewriter_.scalar(replacement.element(), 0);
    found.mask = rewriter_.add(BP_OP_SELECT, {condition, earlier, replacement});
    found.visible =
        (found.visible ? rewriter_.add(BP_OP_AND, {found.visible, condition}) : condition)
            .unbroadcast();
  }

  Rewriter& rewriter_;
  Expr length_;
};

/// Whether the masks hide exactly the keys after each query. A kernel that is told so does not read
/// those, which saves nothing within one of its tiles.
bool is_causal(Rewriter& rewriter, Expr attention) {
  constexpr std::int64_t min_keys = 33;
  constexpr std::int64_t max_scores = 1 << 18;
  const std::int64_t keys = attention[1].shape()[2];
  for (std::size_t input = 3; input < attention.arity(); ++input) {
    const Expr mask = attention[input];
    const auto fits = [input](bool is_seen, double value) {
      return input == 3 ? (is_seen ? value == 0 : value <= -3e38) : !is_seen || value != 0;
    };
    if (keys < min_keys || with_batch({}, mask.shape()) != Shape{attention.shape()[2], keys})
      return false;
    if (const std::optional<Triangles> both = triangles_of(rewriter, mask)) {
      if (!fits(true, both->lower) || !fits(false, both->upper)) return false;
      continue;
    }
    const Tensor values = rewriter.evaluate(mask, max_scores);
    if (!values) return false;
    for (std::int64_t i = 0; i < values.count(); ++i) {
      if (!fits(i % keys <= i / keys % attention.shape()[2], values.real(i))) return false;
    }
  }
  return true;
}

Expr simplify_mask(Rewriter& rewriter, Expr attention) {
  std::vector<Expr> inputs;
  for (std::size_t i = 0; i < attention.arity(); ++i) inputs.push_back(attention[i]);
  const Expr mask = inputs[3];
  if (inputs.size() == 4 && mask.uniform() == 0) {
    return rewriter.add_like(attention, Exprs(inputs).first(3));
  }
  if (mask.is(BP_OP_BROADCAST) && mask[0].rank() == 4) {
    inputs[3] = mask[0];
    return rewriter.add_like(attention, inputs);
  }
  if (!is_causal(rewriter, attention)) return {};
  std::vector<Setting> settings = settings_of(attention.node());
  *std::ranges::find(settings, bp_attr{BP_ATTR_CAUSAL}, &Setting::key) = {BP_ATTR_CAUSAL, true};
  return rewriter.add(attention.op(), Exprs(inputs).first(3), settings);
}

/// What keys or values were before each head was repeated for its group.
Expr without_repeats(Rewriter& rewriter, Expr x) {
  const Expr repeated = keeps_matrices(x) ? x[0] : x;
  if (!repeated.is(BP_OP_BROADCAST) || repeated[0].rank() != repeated.rank()) return x;
  const Shape to = repeated.shape(), from = repeated[0].shape();
  const std::size_t axis = to.size() - 3;
  Shape expected = to, shape = x.shape();
  if (to.size() >= 3) expected[axis] = 1;
  if (to.size() < 3 || from != expected || shape[1] % to[axis] != 0) return x;
  shape[1] /= to[axis];
  return rewriter.reshape(repeated[0], shape);
}

/// The same values in the 16-bit type that they were widened from, if they were.
Expr before_widening(Rewriter& rewriter, Expr x) {
  if (is_float_cast(x, true) && x.element() == BP_F32) return x[0];
  if (x.op() == 0 || bp_op_class_of(x.op()) != BP_CLASS_VIEW) return {};
  const Expr narrow = before_widening(rewriter, x[0]);
  return narrow ? rewriter.add_like(x, {narrow}) : Expr();
}

bool is_from_cache(Expr x) {
  return x.is(BP_OP_TRANSPOSE) || x.is(BP_OP_RESHAPE) ? is_from_cache(x[0])
                                                      : x.is(BP_OP_CACHED_ATTENTION);
}

/// Exporters widen what was 16-bit attention, where its mask is float32. Only attention on a cache
/// may mix types.
Expr without_widening(Rewriter& rewriter, Expr attention) {
  const bool mixes = attention.is(BP_OP_CACHED_ATTENTION);
  if (!mixes && (attention.arity() > 3 || !is_large(attention))) return {};
  std::vector<Expr> inputs;
  for (std::size_t i = 0; i < attention.arity(); ++i) inputs.push_back(attention[i]);
  const Expr q = before_widening(rewriter, inputs[0]), k = before_widening(rewriter, inputs[1]),
             v = before_widening(rewriter, inputs[2]);
  if (!k || !v || k.element() != v.element() || !(mixes || (q && q.element() == k.element())))
    return {};
  if (q) inputs[0] = q;
  inputs[1] = k;
  inputs[2] = v;
  return rewriter.add(BP_OP_CAST, {rewriter.add_like(attention, inputs)},
                      {{BP_ATTR_ELEMENT, attention.element()}});
}

Expr simplify_cached(Rewriter& rewriter, Expr attention) {
  std::vector<Expr> inputs;
  for (std::size_t i = 0; i < attention.arity(); ++i) inputs.push_back(attention[i]);
  if (inputs.size() == 5 && inputs[4].uniform() == 0)
    return rewriter.add_like(attention, Exprs(inputs).first(4));
  if (const Expr narrow = without_widening(rewriter, attention)) return narrow;
  const Expr k = without_repeats(rewriter, inputs[1]), v = without_repeats(rewriter, inputs[2]);
  if (k == inputs[1] || k.shape()[1] != v.shape()[1]) return {};
  inputs[1] = k;
  inputs[2] = v;
  return rewriter.add_like(attention, inputs);
}

}  // namespace

Expr recognize_attention(Rewriter& rewriter, Expr expr) {
  if (expr.is(BP_OP_CACHED_ATTENTION)) return simplify_cached(rewriter, expr);
  // Its result is widened only where the next product reads it, which can do that itself.
  if ((expr.is(BP_OP_TRANSPOSE) || expr.is(BP_OP_RESHAPE)) && is_float_cast(expr[0], true) &&
      is_from_cache(expr[0][0])) {
    return rewriter.add_like(expr[0], {rewriter.add_like(expr, {expr[0][0]})});
  }
  if (expr.is(BP_OP_ATTENTION) || expr.is(BP_OP_MASKED_ATTENTION))
    return expr.arity() > 3 ? simplify_mask(rewriter, expr) : without_widening(rewriter, expr);
  if (!expr.is(BP_OP_MATMUL) || expr.node().flag(BP_ATTR_TRANSPOSE_A) || expr[1].is_constant() ||
      expr[0].type().count() == 0) {
    return {};
  }
  const Shape batch = batch_of(expr[0].shape());
  if (batch != batch_of(expr[1].shape())) return {};
  Shape heads = batch;
  if (batch.size() != 2) heads = {product(batch), 1};

  const bool transpose_b = expr.node().flag(BP_ATTR_TRANSPOSE_B);
  const Cached cached = transpose_b ? Cached{} : without_zeroing(rewriter, expr[1]);
  PatternMatcher matcher(rewriter, cached.length);
  const auto found =
      matcher.regrouped(matcher.weights(expr[0]), with_batch(heads, expr[0].shape()));
  if (!found || found->q.element() != expr.element()) return {};
  Expr v = transpose_b ? rewriter.transpose_matrices(expr[1]) : expr[1];
  if (found->ends_at_length) v = cached.values;
  std::vector<Expr> inputs{found->q, found->k, rewriter.reshape(v, with_batch(heads, v.shape()))};
  if (found->ends_at_length) inputs.push_back(rewriter.broadcast(cached.length, {heads[0]}));
  if (found->mask) inputs.push_back(found->mask);
  if (found->visible) inputs.push_back(found->visible);
  const Expr attention =
      rewriter.add(found->ends_at_length ? BP_OP_CACHED_ATTENTION : BP_OP_MASKED_ATTENTION, inputs,
                   {{BP_ATTR_SCALE, found->scale}, {BP_ATTR_ZERO_NAN, found->zero_nan}});
  return rewriter.reshape(attention, expr.shape());
}

}  // namespace backplane::nn
