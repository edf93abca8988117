#include <cmath>

#include "passes/rules.hpp"

namespace backplane::nn {
namespace {

Expr simplify_fill(Rewriter& rewriter, Expr fill) {
  if (fill.rank() == 0) return {};
  std::vector<Setting> settings = settings_of(fill.node());
  *std::ranges::find(settings, bp_attr{BP_ATTR_SHAPE}, &Setting::key) = {BP_ATTR_SHAPE, Ints()};
  return rewriter.broadcast(rewriter.add(BP_OP_FILL, {}, settings), fill.shape());
}

/// Computes on what is broadcast, and broadcasts the result. Masks stay small this way.
Expr broadcast_last(Rewriter& rewriter, Expr expr) {
  Expr inputs[3];
  bool changed = false;
  for (std::size_t i = 0; i < expr.arity(); ++i) {
    inputs[i] = expr[i].unbroadcast();
    changed = changed || inputs[i] != expr[i];
  }
  if (!changed) return {};
  return rewriter.broadcast(rewriter.add_like(expr, {inputs, expr.arity()}), expr.shape());
}

Expr without_neutral(Expr expr, double neutral, bool commutes) {
  // The sign of a zero counts: -0.0 + 0.0 is 0.0.
  const auto is_neutral = [&](Expr operand) {
    const std::optional<double> value = operand.uniform();
    return value == neutral &&
           (!is_float(operand.element()) || std::signbit(*value) == std::signbit(neutral));
  };
  if (is_neutral(expr[1])) return expr[0];
  return commutes && is_neutral(expr[0]) ? expr[1] : Expr();
}

Expr simplify_power(Rewriter& rewriter, Expr power) {
  const Expr x = power[0];
  const std::optional<double> exponent = power[1].uniform();
  if (exponent != 2 && exponent != 3) return without_neutral(power, 1, false);
  const Expr square = rewriter.add(BP_OP_MUL, {x, x});
  return exponent == 2 ? square : rewriter.add(BP_OP_MUL, {square, x});
}

Expr simplify_select(Rewriter& rewriter, Expr select) {
  if (const auto condition = select[0].uniform()) {
    return rewriter.broadcast(select[condition != 0 ? 1 : 2], select.shape());
  }
  if (!select[0].is(BP_OP_NOT)) return {};
  return rewriter.add(BP_OP_SELECT, {select[0][0], select[2], select[1]});
}

Expr simplify_elementwise(Rewriter& rewriter, Expr expr) {
  // From here on, a uniform input is a scalar.
  if (const Expr smaller = broadcast_last(rewriter, expr)) return smaller;
  switch (expr.op()) {
    case BP_OP_CAST: return expr.element() == expr[0].element() ? expr[0] : Expr();
    case BP_OP_ADD: return without_neutral(expr, -0.0, true);
    case BP_OP_OR: return without_neutral(expr, 0, true);
    case BP_OP_SUB: return without_neutral(expr, 0, false);
    case BP_OP_MUL:
    case BP_OP_AND: return without_neutral(expr, 1, true);
    case BP_OP_DIV: return without_neutral(expr, 1, false);
    case BP_OP_POW: return simplify_power(rewriter, expr);
    case BP_OP_SELECT: return simplify_select(rewriter, expr);
    default: return {};
  }
}

Expr simplify_reshape(Rewriter& rewriter, Expr expr) {
  const Expr x = expr[0];
  Shape shape = expr.shape();
  if (x.is(BP_OP_RESHAPE)) return rewriter.reshape(x[0], shape);
  // A transpose of matrices goes last, where a product can absorb it.
  if (!swaps_last_axes(x) || shape.size() < 2 ||
      Shape(Ints(shape).subspan(shape.size() - 2)) != Ints(x.shape()).subspan(x.rank() - 2)) {
    return {};
  }
  std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
  return rewriter.transpose_matrices(rewriter.reshape(x[0], shape));
}

Expr simplify_transpose(Rewriter& rewriter, Expr expr) {
  Shape axes = expr.ints(BP_ATTR_AXES);
  const Expr x = expr[0];
  if (std::ranges::is_sorted(axes)) return x;
  if (!x.is(BP_OP_TRANSPOSE)) return {};
  for (std::int64_t& axis : axes) axis = x.ints(BP_ATTR_AXES)[static_cast<std::size_t>(axis)];
  return rewriter.add(BP_OP_TRANSPOSE, {x[0]}, {{BP_ATTR_AXES, axes}});
}

Expr simplify_movement(Rewriter& rewriter, Expr expr) {
  const Expr x = expr[0];
  if (x.uniform()) return rewriter.broadcast(x.unbroadcast(), expr.shape());
  if (expr.is(BP_OP_TRANSPOSE)) return simplify_transpose(rewriter, expr);
  if (expr.is(BP_OP_RESHAPE))
    return expr.shape() == x.shape() ? x : simplify_reshape(rewriter, expr);
  const bool goes_forward =
      std::ranges::all_of(expr.ints(BP_ATTR_STRIDES), [](auto s) { return s > 0; });
  return goes_forward && expr.shape() == x.shape() ? x : Expr();
}

Expr simplify_broadcast(Rewriter& rewriter, Expr expr) {
  if (expr.shape() == expr[0].shape()) return expr[0];
  return expr[0].is(BP_OP_BROADCAST) ? rewriter.broadcast(expr[0][0], expr.shape()) : Expr();
}

Expr simplify_concat(Expr expr) {
  for (std::size_t i = 0; i < expr.arity(); ++i) {
    if (expr[i].shape() == expr.shape()) return expr[i];
  }
  return {};
}

/// Indices 0, 1, 2, ... that cover the axis move nothing, and neither does one index into heads
/// that are packed together.
Expr simplify_gather(Rewriter& rewriter, Expr expr) {
  const auto axis = static_cast<std::size_t>(expr.node().integer(BP_ATTR_AXIS));
  const std::int64_t extent = expr[0].shape()[axis];
  if (const std::optional<double> index = expr[1].uniform();
      index && expr[1].rank() == 0 && expr[0].is(BP_OP_TRANSPOSE) && *index >= 0 &&
      *index < static_cast<double>(extent)) {
    Shape starts = Shape::filled(expr[0].rank(), 0), shape = expr[0].shape();
    starts[axis] = static_cast<std::int64_t>(*index);
    shape[axis] = 1;
    return rewriter.reshape(
        rewriter.add(BP_OP_SLICE, {expr[0]}, {{BP_ATTR_STARTS, starts}, {BP_ATTR_SHAPE, shape}}),
        expr.shape());
  }
  if (expr[1].type().count() != extent || !rewriter.counts_up(expr[1])) return {};
  return rewriter.reshape(expr[0], expr.shape());
}

/// A one-hot matrix times a table, as JAX and TensorFlow write an embedding, is the table's rows.
Expr one_hot_as_gather(Rewriter& rewriter, Expr product) {
  const Expr table = product[1];
  if (!product[0].is(BP_OP_CAST) || !product[0][0].is(BP_OP_EQUAL) || table.rank() != 2 ||
      product.node().flag(BP_ATTR_TRANSPOSE_A) || product.node().flag(BP_ATTR_TRANSPOSE_B)) {
    return {};
  }
  const Expr indices = product[0][0][0];
  const Expr classes = product[0][0][1];
  const std::int64_t count = table.shape()[0];
  if ((indices.element() != BP_I32 && indices.element() != BP_I64) ||
      table.element() != product.element() || indices.rank() != product.rank() ||
      indices.shape().back() != 1 || classes.rank() == 0 || classes.shape().back() != count ||
      classes.type().count() != count || !rewriter.counts_up(classes)) {
    return {};
  }
  // A negative index matches no class, but would count from the end. One past it reads as zero.
  const Expr is_negative =
      rewriter.add(BP_OP_LESS, {indices, rewriter.scalar(indices.element(), 0)});
  const Expr past = rewriter.scalar(indices.element(), static_cast<double>(count));
  const Expr rows = rewriter.add(BP_OP_SELECT, {is_negative, past, indices});
  return rewriter.reshape(rewriter.add(BP_OP_GATHER, {table, rows}), product.shape());
}

Expr simplify_matmul(Rewriter& rewriter, Expr expr) {
  if (const Expr rows = one_hot_as_gather(rewriter, expr)) return rows;
  const bool swap_a = swaps_last_axes(expr[0]);
  const bool swap_b = swaps_last_axes(expr[1]);
  if (!swap_a && !swap_b) return {};
  return rewriter.add(BP_OP_MATMUL, {swap_a ? expr[0][0] : expr[0], swap_b ? expr[1][0] : expr[1]},
                      {{BP_ATTR_TRANSPOSE_A, expr.node().flag(BP_ATTR_TRANSPOSE_A) != swap_a},
                       {BP_ATTR_TRANSPOSE_B, expr.node().flag(BP_ATTR_TRANSPOSE_B) != swap_b}});
}

/// A convolution takes over zeros that were put around its input's spatial axes.
Expr absorb_padding(Rewriter& rewriter, Expr conv) {
  const Expr pad = conv[0];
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
  const Expr inputs[] = {pad[0], conv[1], conv[conv.arity() - 1]};
  return rewriter.add(BP_OP_CONV, {inputs, conv.arity()}, settings);
}

Expr simplify_conv(Rewriter& rewriter, Expr conv) {
  if (conv.arity() == 3 && conv[2].uniform() == 0)
    return rewriter.add_like(conv, {conv[0], conv[1]});
  return absorb_padding(rewriter, conv);
}

}  // namespace

Expr apply_algebra(Rewriter& rewriter, Expr expr) {
  switch (expr.op()) {
    case BP_OP_FILL: return simplify_fill(rewriter, expr);
    case BP_OP_RESHAPE:
    case BP_OP_TRANSPOSE:
    case BP_OP_SLICE: return simplify_movement(rewriter, expr);
    case BP_OP_BROADCAST: return simplify_broadcast(rewriter, expr);
    case BP_OP_CONCAT: return simplify_concat(expr);
    case BP_OP_GATHER: return simplify_gather(rewriter, expr);
    case BP_OP_MATMUL: return simplify_matmul(rewriter, expr);
    case BP_OP_CONV: return simplify_conv(rewriter, expr);
    default: return is_elementwise(expr.op()) ? simplify_elementwise(rewriter, expr) : Expr();
  }
}

bool swaps_last_axes(Expr x) {
  if (!x.is(BP_OP_TRANSPOSE) || x.rank() < 2) return false;
  Shape axes = x.ints(BP_ATTR_AXES);
  std::swap(axes[x.rank() - 2], axes[x.rank() - 1]);
  return std::ranges::is_sorted(axes);
}

Scaled split_factor(Expr expr) {
  constexpr int max_steps = 4;
  Scaled scaled{1, expr};
  for (int step = 0; step < max_steps; ++step) {
    const Expr x = scaled.core;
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
