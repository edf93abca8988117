#include "passes/rules.hpp"

namespace backplane::nn {
namespace {

bool swaps_last_axes(Term x) {
  if (!x.is(BP_OP_TRANSPOSE) || x.rank() < 2) return false;
  Shape axes = x.ints(BP_ATTR_AXES);
  std::swap(axes[x.rank() - 2], axes[x.rank() - 1]);
  return std::ranges::is_sorted(axes);
}

Term simplify_fill(Rewriter& rewriter, Term fill) {
  if (fill.rank() == 0) return {};
  std::vector<Setting> settings = settings_of(fill.node());
  *std::ranges::find(settings, bp_attr{BP_ATTR_SHAPE}, &Setting::key) = {BP_ATTR_SHAPE, Ints()};
  return rewriter.broadcast(rewriter.add(BP_OP_FILL, {}, settings), fill.shape());
}

/// Computes on what is broadcast, and broadcasts the result. Masks stay small this way.
Term broadcast_last(Rewriter& rewriter, Term term) {
  Term inputs[3];
  bool changed = false;
  for (std::size_t i = 0; i < term.arity(); ++i) {
    inputs[i] = term[i].unbroadcast();
    changed = changed || inputs[i] != term[i];
  }
  if (!changed) return {};
  return rewriter.broadcast(rewriter.add_like(term, {inputs, term.arity()}), term.shape());
}

Term without_neutral(Term term, double neutral, bool commutes) {
  if (term[1].uniform() == neutral) return term[0];
  return commutes && term[0].uniform() == neutral ? term[1] : Term();
}

Term simplify_power(Rewriter& rewriter, Term power) {
  const Term x = power[0];
  const std::optional<double> exponent = power[1].uniform();
  if (exponent != 2 && exponent != 3) return without_neutral(power, 1, false);
  const Term square = rewriter.add(BP_OP_MUL, {x, x});
  return exponent == 2 ? square : rewriter.add(BP_OP_MUL, {square, x});
}

Term simplify_select(Rewriter& rewriter, Term select) {
  if (const auto condition = select[0].uniform()) {
    return rewriter.broadcast(select[condition != 0 ? 1 : 2], select.shape());
  }
  if (!select[0].is(BP_OP_NOT)) return {};
  return rewriter.add(BP_OP_SELECT, {select[0][0], select[2], select[1]});
}

Term simplify_elementwise(Rewriter& rewriter, Term term) {
  // From here on, a uniform input is a scalar.
  if (const Term smaller = broadcast_last(rewriter, term)) return smaller;
  switch (term.op()) {
    case BP_OP_CAST: return term.element() == term[0].element() ? term[0] : Term();
    case BP_OP_ADD:
    case BP_OP_OR: return without_neutral(term, 0, true);
    case BP_OP_SUB: return without_neutral(term, 0, false);
    case BP_OP_MUL:
    case BP_OP_AND: return without_neutral(term, 1, true);
    case BP_OP_DIV: return without_neutral(term, 1, false);
    case BP_OP_POW: return simplify_power(rewriter, term);
    case BP_OP_SELECT: return simplify_select(rewriter, term);
    default: return {};
  }
}

Term simplify_reshape(Rewriter& rewriter, Term term) {
  const Term x = term[0];
  Shape shape = term.shape();
  if (x.is(BP_OP_RESHAPE)) return rewriter.reshape(x[0], shape);
  // A transpose of matrices goes last, where a product can absorb it.
  if (!swaps_last_axes(x) || shape.size() < 2 ||
      Shape(Ints(shape).subspan(shape.size() - 2)) != Ints(x.shape()).subspan(x.rank() - 2)) {
    return {};
  }
  std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
  return rewriter.transpose_matrices(rewriter.reshape(x[0], shape));
}

Term simplify_transpose(Rewriter& rewriter, Term term) {
  Shape axes = term.ints(BP_ATTR_AXES);
  const Term x = term[0];
  if (std::ranges::is_sorted(axes)) return x;
  if (!x.is(BP_OP_TRANSPOSE)) return {};
  for (std::int64_t& axis : axes) axis = x.ints(BP_ATTR_AXES)[static_cast<std::size_t>(axis)];
  return rewriter.add(BP_OP_TRANSPOSE, {x[0]}, {{BP_ATTR_AXES, axes}});
}

Term simplify_movement(Rewriter& rewriter, Term term) {
  const Term x = term[0];
  if (x.uniform()) return rewriter.broadcast(x.unbroadcast(), term.shape());
  if (term.is(BP_OP_TRANSPOSE)) return simplify_transpose(rewriter, term);
  if (term.is(BP_OP_RESHAPE))
    return term.shape() == x.shape() ? x : simplify_reshape(rewriter, term);
  const bool goes_forward =
      std::ranges::all_of(term.ints(BP_ATTR_STRIDES), [](auto s) { return s > 0; });
  return goes_forward && term.shape() == x.shape() ? x : Term();
}

Term simplify_broadcast(Rewriter& rewriter, Term term) {
  if (term.shape() == term[0].shape()) return term[0];
  return term[0].is(BP_OP_BROADCAST) ? rewriter.broadcast(term[0][0], term.shape()) : Term();
}

Term simplify_concat(Term term) {
  for (std::size_t i = 0; i < term.arity(); ++i) {
    if (term[i].shape() == term.shape()) return term[i];
  }
  return {};
}

/// Indices 0, 1, 2, ... that cover the axis move nothing.
Term simplify_gather(Rewriter& rewriter, Term term) {
  const std::int64_t extent = term[0].shape()[std::size_t(term.node().integer(BP_ATTR_AXIS))];
  if (term[1].type().count() != extent || !rewriter.counts_up(term[1])) return {};
  return rewriter.reshape(term[0], term.shape());
}

Term simplify_matmul(Rewriter& rewriter, Term term) {
  const bool swap_a = swaps_last_axes(term[0]);
  const bool swap_b = swaps_last_axes(term[1]);
  if (!swap_a && !swap_b) return {};
  return rewriter.add(BP_OP_MATMUL, {swap_a ? term[0][0] : term[0], swap_b ? term[1][0] : term[1]},
                      {{BP_ATTR_TRANSPOSE_A, term.node().flag(BP_ATTR_TRANSPOSE_A) != swap_a},
                       {BP_ATTR_TRANSPOSE_B, term.node().flag(BP_ATTR_TRANSPOSE_B) != swap_b}});
}

/// A convolution takes over zeros that were put around its input's spatial axes.
Term absorb_padding(Rewriter& rewriter, Term conv) {
  const Term pad = conv[0];
  if (!pad.is(BP_OP_PAD) || pad[1].uniform() != 0 || product(pad.ints(BP_ATTR_STRIDES)) != 1)
    return {};
  const Shape outer = pad.shape();
  const Shape inner = pad[0].shape();
  if (outer[0] != inner[0] || outer[1] != inner[1] || product(inner) == 0) return {};
  Shape pads = conv.ints(BP_ATTR_PADS);
  for (std::size_t axis = 2; axis < outer.size(); ++axis) {
    const std::int64_t start = pad.ints(BP_ATTR_STARTS)[axis];
    pads[axis - 2] += start;
    pads[pads.size() / 2 + axis - 2] += outer[axis] - inner[axis] - start;
  }
  std::vector<Setting> settings = settings_of(conv.node());
  *std::ranges::find(settings, bp_attr{BP_ATTR_PADS}, &Setting::key) = {BP_ATTR_PADS, pads};
  const Term inputs[] = {pad[0], conv[1], conv[conv.arity() - 1]};
  return rewriter.add(BP_OP_CONV, {inputs, conv.arity()}, settings);
}

Term simplify_conv(Rewriter& rewriter, Term conv) {
  if (conv.arity() == 3 && conv[2].uniform() == 0)
    return rewriter.add_like(conv, {conv[0], conv[1]});
  return absorb_padding(rewriter, conv);
}

}  // namespace

Term apply_algebra(Rewriter& rewriter, Term term) {
  switch (term.op()) {
    case BP_OP_FILL: return simplify_fill(rewriter, term);
    case BP_OP_RESHAPE:
    case BP_OP_TRANSPOSE:
    case BP_OP_SLICE: return simplify_movement(rewriter, term);
    case BP_OP_BROADCAST: return simplify_broadcast(rewriter, term);
    case BP_OP_CONCAT: return simplify_concat(term);
    case BP_OP_GATHER: return simplify_gather(rewriter, term);
    case BP_OP_MATMUL: return simplify_matmul(rewriter, term);
    case BP_OP_CONV: return simplify_conv(rewriter, term);
    default: return is_elementwise(term.op()) ? simplify_elementwise(rewriter, term) : Term();
  }
}

Scaled split_factor(Term term) {
  constexpr int most_steps = 4;
  Scaled scaled{1, term};
  for (int step = 0; step < most_steps; ++step) {
    const Term x = scaled.core;
    if (x.is(BP_OP_MUL) && x[0].uniform()) {
      scaled = {scaled.factor * *x[0].uniform(), x[1]};
    } else if (x.is(BP_OP_MUL) && x[1].uniform()) {
      scaled = {scaled.factor * *x[1].uniform(), x[0]};
    } else if (x.is(BP_OP_DIV) && x[1].uniform()) {
      scaled = {scaled.factor / *x[1].uniform(), x[0]};
    }
  }
  return scaled;
}

}  // namespace backplane::nn
