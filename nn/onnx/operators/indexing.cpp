// Operators that pick elements by their positions.
#include "onnx/operators/common.hpp"

namespace backplane::nn {
namespace {

Value lower_slice(const Site& site) {
  Shape shape = site.input().shape();
  const Integers starts = site.integers("starts", 10, 1);
  const Integers ends = site.integers("ends", 10, 2);
  const Integers given_axes = site.integers("axes", 10, 3);
  const Shape axes = axes_in(
      given_axes.empty() ? Ints(axis_range(0, starts.size())) : Ints(given_axes), shape.size());
  Integers steps = site.integers("steps", 10, 4);
  if (steps.empty()) steps.assign(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "its starts, ends, axes and steps differ in length");

  Shape firsts = Shape::filled(shape.size(), 0);
  Shape strides = Shape::filled(shape.size(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    require(steps[i] != 0, "a step is 0");
    const auto axis = static_cast<std::size_t>(axes[i]);
    const std::int64_t extent = shape[axis];
    if (extent == 0) continue;
    const std::int64_t step = std::clamp(steps[i], -extent, extent);
    const auto clamped = [&](std::int64_t position, std::int64_t lowest) {
      return std::clamp(position < 0 ? position + extent : position, lowest,
                        step > 0 ? extent : extent - 1);
    };
    const std::int64_t start = clamped(starts[i], 0);
    const std::int64_t end = clamped(ends[i], step > 0 ? 0 : -1);
    shape[axis] = std::max<std::int64_t>((end - start + step + (step > 0 ? -1 : 1)) / step, 0);
    if (shape[axis] > 0) firsts[axis] = start;
    if (shape[axis] > 1) strides[axis] = step;
  }
  return shape.empty() ? site.input() : slice(site.input(), firsts, shape, strides);
}

enum class PadMode : std::uint8_t { constant, edge, reflect, wrap };

/// The position within [0, extent) that a position beyond it copies.
std::int64_t pad_source(PadMode mode, std::int64_t position, std::int64_t extent) {
  if (mode == PadMode::edge || extent == 1)
    return std::clamp<std::int64_t>(position, 0, extent - 1);
  const std::int64_t period = mode == PadMode::wrap ? extent : 2 * (extent - 1);
  const std::int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

Value lower_pad(const Site& site) {
  Value x = site.input();
  const std::size_t rank = x.shape().size();
  const auto mode =
      static_cast<PadMode>(site.choice("mode", {"constant", "edge", "reflect", "wrap"}));
  const Integers pads = site.integers("pads", 11, 1);
  const Shape axes =
      site.has_input(3) ? axes_in(site.known_integers(3), rank) : axis_range(0, rank);
  require(pads.size() == 2 * axes.size(), "it needs two pads for each of ", axes.size(), " axes");

  Shape starts = Shape::filled(rank, 0);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<std::size_t>(axes[i]);
    const std::int64_t front = bounded(pads[i], -shape[axis], "pads");
    const std::int64_t back = bounded(pads[axes.size() + i], -shape[axis], "pads");
    // A negative pad crops.
    const std::int64_t kept =
        shape[axis] + std::min<std::int64_t>(front, 0) + std::min<std::int64_t>(back, 0);
    require(kept >= 0, "its pads remove more than the axis ", axis, " has");
    if (kept < shape[axis]) x = narrow(x, axis, std::max<std::int64_t>(-front, 0), kept);
    starts[axis] = std::max<std::int64_t>(front, 0);
    shape[axis] += front + back;
    if (mode == PadMode::constant || shape[axis] == kept) continue;

    require(kept > 0, "an empty axis can be padded only with a constant");
    Integers sources(table_length(shape[axis]));
    std::int64_t position = -starts[axis];
    for (std::int64_t& source : sources) source = pad_source(mode, position++, kept);
    x = gather(x, site.constant(sources), axes[i]);
  }
  return padded(
      x, starts, shape,
      site.has_input(2) ? reshape(site.input(2), {}) : scalar_like(x, site.real("value", 0)));
}

Value lower_trilu(const Site& site) {
  const Value x = site.input();
  const Shape shape = shape_of(x, 2);
  const Value rows = along(iota(site, shape[shape.size() - 2]), 0, 2);
  const Value diagonal = iota(site, shape.back()) - rows;
  const Value k = site.has_input(1) ? reshape(site.input(1), {}) : integer_scalar(site, 0);
  const Value kept = site.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k);
  return where(kept, x, scalar_like(x, 0));
}

/// Turns tuples of indices, along the last axis, into row-major positions among those extents. A
/// tuple that is out of range on any axis gets the position `outside`.
Value flat_positions(const Site& site, Value tuples, Ints extents, Value base,
                     std::int64_t outside) {
  const Shape shape = tuples.shape();
  const Shape result = before(shape, shape.size() - 1);
  const Shape strides = dense_strides(extents);
  Value position = base;
  Value valid = site.graph().fill({BP_BOOL, result}, 1);
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const Value extent = integer_scalar(site, extents[i]);
    Value index = cast(reshape(narrow(tuples, result.size(), std::int64_t(i), 1), result), BP_I64);
    index = where(is_negative(index), index + extent, index);
    valid =
        logical_and(valid, logical_and(logical_not(is_negative(index)), less_than(index, extent)));
    position = position + index * integer_scalar(site, strides[i]);
  }
  return where(valid, position, integer_scalar(site, outside));
}

Value lower_gather_nd(const Site& site) {
  const Shape shape = site.input(0).shape();
  const Shape tuples = shape_of(site.input(1), 1);
  const std::size_t batches = axis_in(site.integer("batch_dims", 0), tuples.size());
  const std::size_t depth = batches + static_cast<std::size_t>(tuples.back());
  require(depth <= shape.size() && Shape(before(shape, batches)) == before(tuples, batches),
          "its indices do not fit its data");
  const Ints indexed = before(shape, depth).subspan(batches);
  const std::int64_t rows = product(before(shape, depth));
  const Value batch =
      reshape(iota(site, product(before(shape, batches))),
              joined(before(shape, batches), Shape::filled(tuples.size() - 1 - batches, 1)));
  const Value base = batch * integer_scalar(site, product(indexed));
  return gather(reshape(site.input(0), joined({rows}, from(shape, depth))),
                flat_positions(site, site.input(1), indexed, base, rows));
}

Value scatter(const Site& site, Value x, Value indices, Value updates, std::int64_t axis) {
  constexpr int combines[] = {BP_COMBINE_REPLACE, BP_COMBINE_ADD, BP_COMBINE_MUL, BP_COMBINE_MAX,
                              BP_COMBINE_MIN};
  const int combine = combines[site.choice("reduction", {"none", "add", "mul", "max", "min"})];
  return node(BP_OP_SCATTER_ELEMENTS, {x, indices, updates},
              {{BP_ATTR_AXIS, axis}, {BP_ATTR_COMBINE, combine}});
}

Value lower_scatter_nd(const Site& site) {
  const Shape shape = site.input(0).shape();
  const Shape tuples = shape_of(site.input(1), 1);
  const auto depth = static_cast<std::size_t>(tuples.back());
  require(depth <= shape.size(), "its indices do not fit its data");
  const Ints outer = before(tuples, tuples.size() - 1);
  require(site.input(2).shape() == joined(outer, from(shape, depth)),
          "its updates do not fit its indices");
  const std::int64_t rows = product(before(shape, depth));
  const Shape flat{product(outer), product(from(shape, depth))};
  const Value positions =
      flat_positions(site, site.input(1), before(shape, depth), integer_scalar(site, 0), rows);
  return reshape(scatter(site, reshape(site.input(0), {rows, flat[1]}),
                         broadcast(along(positions, 0, 2), flat), reshape(site.input(2), flat), 0),
                 shape);
}

constexpr Operator indexing_table[] = {
    {"Slice", lower_slice},
    {"Pad", lower_pad, 2},
    {"Trilu", lower_trilu},
    {"Gather", [](const Site& s) { return gather(s.input(0), s.input(1), s.integer("axis", 0)); }},
    {"GatherElements",
     [](const Site& s) {
       return node(BP_OP_GATHER_ELEMENTS, {s.input(0), s.input(1)},
                   {{BP_ATTR_AXIS, s.integer("axis", 0)}});
     }},
    {"GatherND", lower_gather_nd},
    {"ScatterElements",
     [](const Site& s) {
       return scatter(s, s.input(0), s.input(1), s.input(2), s.integer("axis", 0));
     }},
    {"ScatterND", lower_scatter_nd},
};

}  // namespace

Operators indexing_operators() { return {indexing_table, std::size(indexing_table)}; }

}  // namespace backplane::nn
