// The operators that work along axes: reductions, scans, sorting and normalization.
#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

int combination_of(bp_op op) {
  switch (op) {
    case BP_OP_REDUCE_PROD: return BP_COMBINE_MUL;
    case BP_OP_REDUCE_MAX: return BP_COMBINE_MAX;
    case BP_OP_REDUCE_MIN: return BP_COMBINE_MIN;
    default: return BP_COMBINE_ADD;
  }
}

/// Reduces the axes on which y, which is dense, has extent 1.
void emit_reduction(Lowering& lowering, int combine, std::int64_t mean_of, const View& x,
                    const View& y) {
  Shape reduced = x.shape;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) reduced[axis] /= y.shape[axis];
  ReductionParameters p{};
  p.kept = walk(y.shape, x.order(), {x.strides, y.strides});
  p.reduced = walk(reduced, x.order(), {x.strides});
  const int all_results = p.kept.count, terms = p.reduced.count;
  const auto is_in_quads = [](const auto& strides) { return strides[0] % 4 == 0; };
  const bool is_wide = has_vectors(p.kept, 0, x.offset) && has_vectors(p.kept, 1, y.offset) &&
                       std::ranges::all_of(p.reduced.strides, is_in_quads);
  // Neighbouring threads should read neighbouring elements.
  p.teams_adjacent =
      p.kept.rank > 0 && std::abs(p.kept.strides[0][0]) < std::abs(p.reduced.strides[0][0]);
  if (is_wide) widen(p.kept);
  const int results = p.kept.count;
  const int largest_team =
      default_threads /
      (p.teams_adjacent != 0 ? power_of_two_for(results, 1, is_wide ? 16 : 32) : 1);
  p.team = power_of_two_for(terms / 8, 1, largest_team);

  // More workgroups share a result where the device would idle, or a thread would take long.
  const std::int64_t blocks = divide_up(results, default_threads / p.team),
                     turns = divide_up(terms, p.team);
  const std::int64_t parts =
      std::max({std::min(std::int64_t{4} * lowering.gpu().cores / blocks, turns / 16),
                divide_up(turns, 4096)});
  p.part_length = static_cast<int>(divide_up(terms, parts));
  p.parts = static_cast<int>(divide_up(terms, p.part_length));
  p.divisor = static_cast<int>(p.parts == 1 ? mean_of : 1);
  const View target =
      p.parts == 1 ? y : lowering.allocate(kit::compute_element(x.element), {p.parts, all_results});
  lowering.emit(
      "reduce", {x}, target,
      Dispatch(shader_for("reduction", x.element), {x.element, target.element, combine, is_wide}, p)
          .in_groups(blocks * p.parts, default_threads,
                     static_cast<double>(x.count()) * work_per_element));
  if (p.parts > 1) {
    emit_reduction(lowering, combine, mean_of, target,
                   {Layout::dense(y.element, {1, all_results}), y.storage, y.offset});
  }
}

/// The order of a view, with one axis moved to the innermost place.
Order order_ending_in(const View& view, std::size_t axis) {
  Order order = view.order();
  auto* const place = std::ranges::find(order, static_cast<std::int64_t>(axis));
  std::rotate(place, place + 1, order.end());
  return order;
}

/// The positions of the best of each dense row, best first. A few are selected one by one from runs
/// of the row, and then from what those gave. For more, the row is merge-sorted.
View best_positions(Lowering& lowering, const View& x, TopKParameters p) {
  const int wanted = p.count;
  const bool merges = wanted > 16 || p.row_length < 16;
  p.run = merges ? 1 : 4096;
  for (View positions;; p.run *= merges ? 2 : 1) {
    const std::int64_t runs = divide_up(p.candidates, p.run);
    const bool is_last = runs <= (merges ? 2 : 1);
    p.count = merges && !is_last ? p.candidates : wanted;
    const View next = lowering.allocate(BP_I64, {p.rows, merges ? p.count : runs * wanted});
    Dispatch pass("top_k", {x.element, static_cast<bool>(positions), merges}, p);
    lowering.emit("top_k", {x, positions}, next,
                  merges ? std::move(pass).for_each(x.count(), 32)
                         : std::move(pass).in_groups(
                               p.rows * runs, default_threads,
                               static_cast<double>(x.count() * wanted) * work_per_element));
    if (is_last) return next;
    positions = next;
    p.candidates = static_cast<int>(next.shape[1]);
  }
}

}  // namespace

void lower_reduce(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  const int combine = combination_of(node.op());
  const bool is_mean = node.op() == BP_OP_REDUCE_MEAN;
  const bool keeps_range = is_mean || combine == BP_COMBINE_MAX || combine == BP_COMBINE_MIN;
  const View y = lowering.result(node, x.order(), keeps_range && lowering.is_narrowed(x));
  emit_reduction(lowering, combine, is_mean ? x.count() / y.count() : 1, x, y);
}

void lower_cumulative_sum(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0), y = lowering.result(node, x.order());
  const std::size_t axis = axis_of(node);
  const std::int64_t length = x.shape[axis];
  const ScanParameters p{walk(x.narrowed(axis, 0, 1).shape, x.order(), {x.strides, y.strides}),
                         static_cast<int>(length), static_cast<int>(x.strides[axis]),
                         static_cast<int>(y.strides[axis]),
                         power_of_two_for(length / 32, 1, default_threads)};
  lowering.emit("cumsum", {x}, y,
                Dispatch(shader_for("scan", x.element), {x.element, y.element}, p)
                    .for_each(std::int64_t{p.lines.count} * p.team, 3 * divide_up(length, p.team)));
}

void lower_top_k(Lowering& lowering, NodeView node) {
  const std::size_t axis = axis_of(node);
  const Shape shape = node.output_type().shape;
  const Order order = kit::with_innermost(shape.size(), axis);
  View x = lowering.operand(node, 0);
  x = lowering.arranged(x, x.element, order);
  const auto length = static_cast<int>(x.shape[axis]);
  const View best = best_positions(lowering, x,
                                   {static_cast<int>(x.count() / length), length, length, 0,
                                    static_cast<int>(shape[axis]), node.flag(BP_ATTR_LARGEST)});
  const View positions{Layout::dense(BP_I64, shape, order), best.storage};
  lowering.define(node.outputs()[1], positions);

  const std::uint32_t values = node.outputs()[0];
  if (lowering.readers(values).empty() && !lowering.is_output(values)) return;
  const View y = lowering.allocate(x.element, shape);
  emit_gather(lowering, x, positions, axis, y);
  lowering.define(values, y);
}

void lower_normalization(Lowering& lowering, NodeView node) {
  const bool is_softmax = node.op() == BP_OP_SOFTMAX || node.op() == BP_OP_LOG_SOFTMAX;
  View x = lowering.operand(node, 0);
  const std::size_t axis = is_softmax ? axis_of(node) : x.rank() - 1;
  const Order order = order_ending_in(x, axis);
  x = lowering.arranged(x, x.element, order);
  const View scale = lowering.dense(lowering.operand(node, 1));
  const View bias = lowering.dense(lowering.operand(node, 2));
  const bool fits =
      lowering.is_narrowed(x) && !is_softmax &&
      std::ranges::all_of(node.inputs(), [&](auto input) { return lowering.fits_f16(input); });
  const kit::Epilogue epilogue = lowering.with_cast(kit::Epilogue::after(node));
  const View y = lowering.allocate(lowering.stored(epilogue.result, fits), x.shape, order);

  const std::int64_t length = x.shape[axis], rows = x.count() / length;
  const NormalizationParameters p{static_cast<int>(rows), static_cast<int>(length),
                                  is_softmax ? 0 : static_cast<float>(node.real(BP_ATTR_EPSILON))};
  // With rows enough to fill the device, small teams spend less time on exchanging their sums.
  const std::int64_t per_thread = rows >= std::int64_t{8} * lowering.gpu().cores ? 24 : 4;
  int team = power_of_two_for(length / per_thread, 1, default_threads);
  if (lowering.gpu().is_software) team = length <= 256 ? 8 : default_threads;
  const std::int64_t quads = divide_up(length, std::int64_t{4} * team);
  const std::int64_t held = quads <= 8 && !lowering.gpu().is_software ? quads : 0;
  Dispatch dispatch = Dispatch("normalization",
                               {node.op(), x.element, scale.element, bias.element, y.element,
                                length % 4 == 0, team, held},
                               p)
                          .for_each(rows * team, 4 * divide_up(length, team));
  const auto is_product = [&](std::uint32_t reader) {
    const bp_op op = lowering.graph().node(reader).op();
    return op == BP_OP_MATMUL || op == BP_OP_BLOCK_MATMUL;
  };
  // In decoding, one more step costs more than it does to normalize in each of a GEMV's teams.
  if (node.op() == BP_OP_RMS_NORM && rows <= 2 && scale && !bias &&
      !lowering.is_output(epilogue.result) &&
      std::ranges::all_of(lowering.readers(epilogue.result), is_product)) {
    lowering.postpone({x, scale, y, p.epsilon, std::move(dispatch)});
  } else {
    lowering.emit(is_softmax ? "softmax" : "norm", {x, scale, bias}, y, std::move(dispatch));
  }
  lowering.define_fused(epilogue, y);
}

}  // namespace backplane::vulkan
