// Problems of one node. Variant 0 of an operator has the edge values, and one variant in float32 is
// large enough for several threads and blocks.
#include "conformance/case.hpp"
#include "conformance/windows.hpp"

namespace backplane::conformance {
namespace {

using reference::Indices;
using reference::infinity;
using reference::not_a_number;
using reference::with;

constexpr std::initializer_list<double> non_finite = {not_a_number, infinity, -infinity};

bool is_large(const Problem& p) { return p.variant == 3 && p.element == BP_F32; }
bool wants_edges(const Problem& p) { return p.variant == 0 && p.judged_as == BP_PRECISION_F32; }

Shape any_shape(Problem& p, std::size_t least_rank = 0, std::int64_t most = 3000) {
  if (is_large(p)) return {3, p.random.between(60, 70), p.random.between(330, 390)};
  if (p.variant == 0) return {5, 3, 37};
  const auto rank = p.random.pick<std::size_t>({0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, BP_MAX_RANK});
  return p.random.shape(std::max(rank, least_rank), most);
}

Value data(Problem& p, const Shape& shape) {
  const Tensor x = p.ordinary(shape);
  return p.operand(wants_edges(p) ? p.sprinkle(x, non_finite) : x);
}

/// Data with many ties, and in some variants nothing above zero.
Value coarse_data(Problem& p, const Shape& shape) {
  Tensor x = p.variant % 4 == 1 && is_float(p.element) ? p.uniform({p.element, shape}, -4, -1)
                                                       : p.ordinary(shape);
  for (reference::Number& number : x.numbers) number.value = std::round(number.value * 4) / 4;
  return p.operand(wants_edges(p) ? p.sprinkle(x, non_finite) : x);
}

/// A square in which the rows, or the columns, go through the edge values.
Tensor edge_square(const Problem& p, bp_element element, std::size_t axis) {
  const Tensor edges = p.edges(element);
  Tensor square({element, {edges.count(), edges.count()}});
  for (const Shape& at : Indices(square.shape())) square.at(at) = edges[at[axis]];
  return square;
}

/// Mostly in range from either end; some are just outside, and some far.
Value indices(Problem& p, const Shape& shape, std::int64_t extent) {
  const bp_element element = p.random.pick<bp_element>({BP_I32, BP_I64});
  const auto limit = static_cast<double>(extent);
  Tensor tensor = p.uniform({element, shape}, -limit, limit - 1);
  const std::int64_t far = element == BP_I32 ? INT32_MAX : std::int64_t{1} << 32;
  for (reference::Number& index : tensor.numbers) {
    if (p.random.chance(0.1)) index.whole = p.random.pick({extent, -extent - 1, far, -far - 1});
  }
  return p.operand(tensor);
}

void emit(Problem& p, bp_op op, Values inputs, Settings settings = {}) {
  p.graph.output(p.graph.add(op, inputs, settings));
}

void unary(Problem& p, bp_op op) {
  if (p.variant == 0) return emit(p, op, {p.input(p.edges(p.element))});
  const TensorType type{p.element, p.variant == 1 ? Shape{331} : any_shape(p)};
  emit(p, op, {p.operand(is_float(p.element) ? p.uniform(type, -6, 6) : p.ordinary(type))});
}

/// The variant is the type to cast to.
void cast(Problem& p, bp_op op) {
  Tensor x = p.edges(p.element);
  const Tensor more = p.uniform({p.element, {200}}, p.element == BP_BOOL ? 0 : -300, 255);
  x.numbers.insert(x.numbers.end(), more.numbers.begin(), more.numbers.end());
  x.type.shape = {x.count()};
  emit(p, op, {p.input(x)}, {{BP_ATTR_ELEMENT, all_elements[p.variant]}});
}

void bitcast(Problem& p, bp_op op) {
  std::vector<bp_element> targets;
  for (const bp_element to : all_elements) {
    if (to != BP_BOOL && bp_element_size(to) == bp_element_size(p.element)) targets.push_back(to);
  }
  const bp_element to = targets[static_cast<std::size_t>(p.variant) % targets.size()];
  const Value x = p.operand(p.variant < 2 ? p.edges(p.element) : p.ordinary(any_shape(p)));
  emit(p, op, {x}, {{BP_ATTR_ELEMENT, to}});
}

void binary(Problem& p, bp_op op) {
  if (p.variant == 0) {
    return emit(p, op,
                {p.input(edge_square(p, p.element, 0)), p.input(edge_square(p, p.element, 1))});
  }
  if (p.variant % 4 == 2) {
    // Backends have special paths for a scalar that they know, such as a power of 2 or 0.5.
    const Value x = p.input(p.edges(p.element));
    const double value = is_float(p.element) ? p.random.pick({2.0, 3.0, 1.0, 0.0, -1.0}) : 1;
    const Value known = p.constant(p.scalar(value));
    return p.random.chance(0.7) ? emit(p, op, {x, known}) : emit(p, op, {known, x});
  }
  const Shape shape = any_shape(p);
  const Value a = p.operand(p.ordinary(p.random.chance(0.6) ? shape : p.random.part_of(shape)));
  const Value b = p.random.chance(0.1) ? a : p.operand(p.ordinary(p.random.part_of(shape)));
  p.random.chance(0.5) ? emit(p, op, {a, b}) : emit(p, op, {b, a});
}

void select(Problem& p, bp_op op) {
  const Shape shape = any_shape(p);
  const auto part = [&] { return p.random.chance(0.5) ? shape : p.random.part_of(shape); };
  Tensor condition = p.ordinary({BP_BOOL, part()});
  for (reference::Number& each : condition.numbers) each.whole *= p.random.pick({1, 2, 128, 255});
  emit(p, op, {p.operand(condition), data(p, part()), data(p, part())});
}

void fill(Problem& p, bp_op op) {
  const Tensor edges = p.edges(p.element);
  const reference::Number value = edges.numbers[p.random.below(edges.numbers.size())];
  const std::int64_t whole = p.element == BP_BOOL ? value.whole != 0 : value.whole;
  emit(p, op, {},
       {{BP_ATTR_ELEMENT, p.element},
        {BP_ATTR_SHAPE, any_shape(p)},
        value.is_integer() ? Setting(BP_ATTR_VALUE, whole) : Setting(BP_ATTR_VALUE, value.value)});
}

void iota(Problem& p, bp_op op) {
  const Shape shape = any_shape(p, 1);
  emit(p, op, {}, {{BP_ATTR_SHAPE, shape}, {BP_ATTR_AXIS, p.random.below(shape.size())}});
}

void random_numbers(Problem& p, bp_op op) {
  Tensor key({BP_I64, {2}});
  for (reference::Number& word : key.numbers)
    word.whole = static_cast<std::int64_t>(p.random.bits());
  emit(p, op, {p.input(key)},
       {{BP_ATTR_SHAPE, any_shape(p)}, {BP_ATTR_STREAM, p.random.bits() >> 32}});
}

void reshape(Problem& p, bp_op op) {
  const Shape shape = any_shape(p);
  emit(p, op, {data(p, shape)}, {{BP_ATTR_SHAPE, Shape{1, product(shape)}}});
}

void transpose(Problem& p, bp_op op) {
  const Shape shape = any_shape(p, 2, 10000);
  emit(p, op, {data(p, shape)}, {{BP_ATTR_AXES, p.random.permutation(shape.size())}});
}

void broadcast(Problem& p, bp_op op) {
  const Shape shape = any_shape(p);
  emit(p, op, {data(p, p.random.part_of(shape))}, {{BP_ATTR_SHAPE, shape}});
}

void slice_or_pad(Problem& p, bp_op op) {
  const Shape whole = any_shape(p, 1, 10000);
  Shape starts, part, strides;
  for (const std::int64_t extent : whole) {
    const bool all = p.random.chance(0.4);
    const std::int64_t stride = all ? 1 : p.random.pick({1, 1, 2, 3});
    const std::int64_t start = all ? 0 : p.random.between(0, extent / 2);
    const std::int64_t most = (extent - 1 - start) / stride + 1;
    const bool reversed = op == BP_OP_SLICE && p.random.chance(0.25);
    part.push_back(all ? most : p.random.between((most + 1) / 2, most));
    starts.push_back(reversed ? extent - 1 - start : start);
    strides.push_back(reversed ? -stride : stride);
  }
  const Setting from(BP_ATTR_STARTS, starts), by(BP_ATTR_STRIDES, strides);
  if (op == BP_OP_SLICE) return emit(p, op, {data(p, whole)}, {from, by, {BP_ATTR_SHAPE, part}});
  emit(p, op, {data(p, part), data(p, {})}, {from, by, {BP_ATTR_SHAPE, whole}});
}

void concatenate(Problem& p, bp_op op) {
  const Shape shape = any_shape(p, 1, 500);
  const std::size_t axis = p.random.below(shape.size());
  std::vector<Value> parts{data(p, shape)};
  for (int more = is_large(p) ? 1 : p.random.pick({0, 1, 1, 2, 4, 40}); more > 0; --more) {
    parts.push_back(p.random.chance(0.2) ? parts[0]
                                         : data(p, with(shape, axis, p.random.extent(5))));
  }
  emit(p, op, parts, {{BP_ATTR_AXIS, axis}});
}

void gather(Problem& p, bp_op op) {
  const Shape shape = any_shape(p, 1);
  const std::size_t axis = p.random.below(shape.size());
  const std::size_t rank = p.random.below(shape.size() == BP_MAX_RANK ? 2 : 3);
  const Shape taken = p.random.shape(rank, std::min<std::int64_t>(4 * shape[axis], 40));
  emit(p, op, {data(p, shape), indices(p, taken, shape[axis])}, {{BP_ATTR_AXIS, axis}});
}

void by_elements(Problem& p, bp_op op) {
  const Shape shape = any_shape(p, 1);
  const std::size_t axis = p.random.below(shape.size());
  Shape part = shape;
  for (std::int64_t& extent : part) {
    if (p.random.chance(0.3)) extent = p.random.between(1, extent);
  }
  part[axis] = p.random.between(1, shape[axis] + 2);
  const Value x = p.operand(p.ordinary(shape)), at = indices(p, part, shape[axis]);
  if (op == BP_OP_GATHER_ELEMENTS) return emit(p, op, {x, at}, {{BP_ATTR_AXIS, axis}});
  const int combine = p.element == BP_BOOL ? 0 : p.variant % (BP_COMBINE_MIN + 1);
  emit(p, op, {x, at, p.operand(p.ordinary(part))},
       {{BP_ATTR_AXIS, axis}, {BP_ATTR_COMBINE, combine}});
}

void reduce(Problem& p, bp_op op) {
  // A long sum of positive terms shows an accumulator that is too narrow.
  const bool is_long = p.variant == 1 && op != BP_OP_REDUCE_PROD;
  if (is_long) {
    return emit(p, op, {p.input(p.uniform({p.element, {2, 9001}}, 1, 3))}, {{BP_ATTR_AXES, 1}});
  }
  const Shape shape = any_shape(p);
  Shape axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (p.random.chance(0.5)) axes.push_back(static_cast<std::int64_t>(axis));
  }
  if (p.variant == 0) axes = {2};
  Value x;
  if (op == BP_OP_REDUCE_PROD && is_float(p.element)) {
    const Tensor near_one = p.uniform({p.element, shape}, -1.03, -0.97);
    x = p.operand(wants_edges(p) ? p.sprinkle(near_one, non_finite) : near_one);
  } else {
    x = op == BP_OP_REDUCE_MAX ? coarse_data(p, shape) : data(p, shape);
  }
  emit(p, op, {x}, {{BP_ATTR_AXES, axes}});
}

void along_axis(Problem& p, bp_op op) {
  const Shape shape = any_shape(p, 1, 6000);
  const std::size_t axis = p.variant % 2 == 0 ? shape.size() - 1 : p.random.below(shape.size());
  // These would overflow a softmax that did not subtract the largest.
  const bool wide = op != BP_OP_CUMSUM && p.variant % 4 == 2;
  emit(p, op, {wide ? p.input(p.uniform({p.element, shape}, 90, 120)) : data(p, shape)},
       {{BP_ATTR_AXIS, axis}});
}

void top_k(Problem& p, bp_op op) {
  const Shape shape = any_shape(p, 1);
  const std::size_t axis = p.random.below(shape.size());
  const std::int64_t count =
      p.random.pick({std::int64_t{1}, shape[axis], p.random.between(1, shape[axis])});
  const Value values = p.graph.add(
      op, {coarse_data(p, shape)},
      {{BP_ATTR_AXIS, axis}, {BP_ATTR_COUNT, count}, {BP_ATTR_LARGEST, p.random.chance(0.5)}});
  if (p.random.chance(0.8)) p.graph.output(values);
  p.graph.output(values.sibling(1));
}

void matmul(Problem& p, bp_op op) {
  Shape batch = p.random.shape(p.random.pick<std::size_t>({0, 0, 0, 1, 2, 3}), 12);
  Shape sizes = p.random.shape(3, 1'500'000 / product(batch));
  if (p.variant == 0) sizes = {13, 19, 37};
  if (p.variant % 8 == 1) sizes = {p.random.between(1, 4), 515, p.random.between(60, 150)};
  if (p.variant % 8 == 2) sizes = {p.random.pick({16, 40}), p.random.pick({64, 72}), 48};
  if (is_large(p) || p.variant == 11 || p.variant == 19) {
    batch = {};
    sizes = {p.random.between(130, 200), p.random.between(130, 200), p.random.between(130, 200)};
    sizes[static_cast<std::size_t>(p.variant / 8)] += 500;
  }
  const auto side = [&](std::int64_t rows, std::int64_t columns, bool transposed) {
    Shape shape = p.random.chance(0.5) ? batch : p.random.part_of(batch);
    shape.push_back(transposed ? columns : rows);
    shape.push_back(transposed ? rows : columns);
    return shape;
  };
  const bool transpose_a = p.random.chance(0.3), transpose_b = p.random.chance(0.4);
  emit(p, op,
       {data(p, side(sizes[0], sizes[1], transpose_a)),
        p.operand(p.weights(side(sizes[1], sizes[2], transpose_b), sizes[1]), 0.5)},
       {{BP_ATTR_TRANSPOSE_A, transpose_a}, {BP_ATTR_TRANSPOSE_B, transpose_b}});
}

void convolution(Problem& p, bp_op op) {
  const Convolution c = any_convolution(p.random, p.variant, is_large(p) ? 40'000'000 : 2'500'000);
  std::vector<Setting> settings = c.settings();
  p.may_spread = wants_edges(p);
  if (op == BP_OP_CONV_WEIGHT_GRAD) {
    settings.emplace_back(BP_ATTR_SHAPE, c.w());
    return emit(p, op, {data(p, c.x), p.input(p.weights(c.y(), product(c.y()) / c.filters))},
                settings);
  }
  const Value w = p.operand(p.weights(c.w(), product(c.w()) / c.filters), 0.6);
  if (op == BP_OP_CONV_INPUT_GRAD) {
    settings.emplace_back(BP_ATTR_SHAPE, c.x);
    return emit(p, op, {data(p, c.y()), w}, settings);
  }
  std::vector<Value> operands{data(p, c.x), w};
  if (p.random.chance(0.6)) operands.push_back(p.operand(p.ordinary(Shape{c.filters}), 0.6));
  emit(p, op, operands, settings);
}

void pool(Problem& p, bp_op op) {
  const std::size_t rank = p.variant % 4 == 2 ? p.random.pick<std::size_t>({1, 3}) : 2;
  Shape x{p.random.between(1, 3), is_large(p) ? 40 : p.random.extent(17)};
  while (x.size() < 2 + rank)
    x.push_back(is_large(p) ? 29 : p.random.between(2, rank == 3 ? 6 : 15));
  const Window window = p.variant % 2 == 1 ? usual_pooling(p.random, x) : any_window(p.random, x);
  const Shape y = window.output(x, x[1]);
  std::vector<Setting> settings = window.settings();
  settings.emplace_back(BP_ATTR_WINDOW, window.size);
  if (op == BP_OP_MAX_POOL_GRAD) {
    return emit(p, op, {coarse_data(p, x), p.input(p.ordinary(y))}, settings);
  }
  if (op == BP_OP_MAX_POOL || op == BP_OP_MAX_POOL_INDEX) {
    return emit(p, op, {coarse_data(p, x)}, settings);
  }
  settings.emplace_back(BP_ATTR_COUNT_PADS, p.random.chance(0.5));
  if (op == BP_OP_AVG_POOL_GRAD) settings.emplace_back(BP_ATTR_SHAPE, x);
  emit(p, op, {data(p, op == BP_OP_AVG_POOL ? x : y)}, settings);
}

void norm(Problem& p, bp_op op) {
  const Shape shape = p.variant == 1 ? Shape{3, 384} : any_shape(p, 1, 6000);
  // Far from zero, a variance from the mean of the squares cancels, and float16 squares overflow.
  const bool is_16_bits = bp_element_size(p.element) == 2;
  std::vector<Value> operands{p.variant == 1
                                  ? p.input(is_16_bits ? p.uniform({p.element, shape}, -900, 900)
                                                       : p.uniform({p.element, shape}, 998, 1002))
                                  : data(p, shape)};
  for (std::size_t more = p.random.below(op == BP_OP_LAYER_NORM ? 3 : 2); more > 0; --more) {
    operands.push_back(p.operand(p.ordinary(Shape{shape.back()}), 0.6));
  }
  emit(p, op, operands, {{BP_ATTR_EPSILON, p.random.pick({1e-5, 1e-12, 0.25})}});
}

void attention(Problem& p, bp_op op) {
  const std::int64_t batch = p.random.between(1, 2), heads = p.random.between(1, 3);
  const std::int64_t queries = is_large(p) ? 150 : p.random.extent(65);
  const std::int64_t keys = p.random.chance(0.4) ? queries : p.random.extent(129);
  const std::int64_t depth = p.random.pick({1, 5, 8, 16, 26, 32, 64, 64, 80, 128});
  const std::int64_t width = p.random.chance(0.7) ? depth : p.random.extent(65);
  std::vector<Value> operands{p.input(p.ordinary(Shape{batch, heads, queries, depth})),
                              p.operand(p.ordinary(Shape{batch, heads, keys, depth})),
                              p.operand(p.ordinary(Shape{batch, heads, keys, width}))};
  if (p.variant % 2 == 0) {
    Shape shape{batch, heads, queries, keys};
    for (std::int64_t& extent : shape) extent = p.variant > 0 && p.random.chance(0.4) ? 1 : extent;
    Tensor mask = p.ordinary(shape);
    const double hidden = p.variant % 4 == 0 ? -infinity : mask.format->nearest(-1e4);
    for (const Shape& at : Indices(shape)) {
      const bool whole_row = p.variant == 0 && at[2] == queries / 2;
      if (whole_row || p.random.chance(0.3)) mask.at(at).value = hidden;
    }
    operands.push_back(p.operand(mask));
  }
  std::vector<Setting> settings{{BP_ATTR_CAUSAL, p.random.chance(0.4)}};
  if (op == BP_OP_MASKED_ATTENTION) {
    settings.emplace_back(BP_ATTR_ZERO_NAN, p.random.chance(0.5));
    if (operands.size() == 4 && p.random.chance(0.6)) {
      const Shape shape{1, p.random.pick({std::int64_t{1}, heads}),
                        p.random.pick({std::int64_t{1}, queries}), keys};
      operands.push_back(p.operand(p.ordinary({BP_BOOL, shape})));
    }
  }
  if (p.random.chance(0.3)) settings.emplace_back(BP_ATTR_SCALE, 0.25);
  emit(p, op, operands, settings);
}

/// Few steps, since the bounds on the errors grow with each.
void recurrent(Problem& p, bp_op op) {
  const int cell = p.variant % (BP_CELL_RELU + 1);
  const std::int64_t gates = cell == BP_CELL_LSTM ? 4 : cell >= BP_CELL_TANH ? 1 : 3;
  const std::int64_t steps = p.random.between(1, 6), batch = p.random.pick({1, 1, 2, 3, 9});
  const std::int64_t hidden = p.variant / 5 == 1 ? 128 : p.random.extent(65);
  std::vector<Value> operands{
      p.input(p.ordinary(Shape{steps, batch, gates * hidden})),
      p.operand(p.weights({gates * hidden, hidden}, hidden), 0.7),
      p.operand(p.ordinary(Shape{gates * hidden}), 0.7),
      p.operand(p.uniform({p.element, {cell == BP_CELL_LSTM ? 2 : 1, batch, hidden}}, -1, 1))};
  if (p.random.chance(0.4)) {
    operands.push_back(p.operand(p.uniform({BP_I32, {batch}}, -1, static_cast<double>(steps + 1))));
  }
  const Value y =
      p.graph.add(op, operands, {{BP_ATTR_CELL, cell}, {BP_ATTR_REVERSE, p.random.chance(0.4)}});
  const std::size_t unused = p.random.below(5);
  if (unused != 0) p.graph.output(y);
  if (unused != 1) p.graph.output(y.sibling(1));
}

void optimizer_step(Problem& p, bp_op op) {
  // No precision may narrow a parameter's update.
  p.judged_as = BP_PRECISION_F32;
  const TensorType type{p.element, any_shape(p)};
  const bool is_first = p.variant % 4 == 1;
  std::vector<Value> operands{p.input(p.ordinary(type)), p.input(p.ordinary(type))};
  const std::uint32_t states = op == BP_OP_SGD_STEP ? 1 : 2;
  for (std::uint32_t i = 0; i < states; ++i) {
    const double low = i == 0 && op != BP_OP_ADADELTA_STEP ? -1 : 0.01;
    operands.push_back(p.input(is_first ? Tensor(type) : p.uniform(type, low, 1)));
  }
  operands.push_back(p.input(p.scalar(p.random.pick({0.001, 0.1, 1.0}))));

  std::vector<Setting> settings{{BP_ATTR_WEIGHT_DECAY, p.random.pick({0.0, 0.1})}};
  if (op == BP_OP_SGD_STEP) {
    settings.emplace_back(BP_ATTR_MOMENTUM, p.random.pick({0.0, 0.9}));
  } else if (p.variant % 2 == 0) {
    settings.emplace_back(BP_ATTR_EPSILON, 0.01);
    settings.emplace_back(op == BP_OP_ADAMW_STEP ? BP_ATTR_BETA1 : BP_ATTR_RHO, 0.7);
    if (op == BP_OP_ADAMW_STEP) settings.emplace_back(BP_ATTR_BETA2, 0.95);
  }
  if (op == BP_OP_ADAMW_STEP) {
    operands.push_back(p.input(p.scalar(is_first ? 1 : p.random.pick({2, 7, 1000}))));
  }
  const Value next = p.graph.add(op, operands, settings);
  const bool in_place = p.random.chance(0.7);
  for (std::uint32_t i = 0; i <= states; ++i) {
    in_place ? p.graph.update(operands[i == 0 ? 0 : i + 1], next.sibling(i))
             : p.graph.output(next.sibling(i));
  }
}

/// Sets of element types, as bits, under the words of the table of operators.
namespace types {

constexpr unsigned floats = 1U << BP_F32 | 1U << BP_F64 | 1U << BP_F16 | 1U << BP_BF16;
constexpr unsigned bytes = 1U << BP_I8 | 1U << BP_U8;
constexpr unsigned booleans = 1U << BP_BOOL;
constexpr unsigned any = ~0U;
constexpr unsigned numbers = ~booleans;
constexpr unsigned integers = numbers & ~floats;

}  // namespace types

/// How an operator's problems are made.
struct Family {
  void (*build)(Problem&, bp_op);
  int in_float32;         ///< The number of cases.
  int in_other_types;     ///< For each type.
  int in_precision = 0;   ///< For each of the narrower precisions.
  unsigned elements = 0;  ///< 0 for the types that the first input may have.
};

Family family_of_class(bp_op op) {
  constexpr int casts = std::size(all_elements);
  switch (bp_op_class_of(op)) {
    case BP_CLASS_UNARY: return {unary, 5, 3};
    case BP_CLASS_CAST: return {cast, casts, casts};
    case BP_CLASS_BINARY: return {binary, 16, 4};
    case BP_CLASS_COMPARISON: return {binary, 8, 3};
    case BP_CLASS_SELECT: return {select, 12, 3, 0, types::any};
    case BP_CLASS_INDEXING: return {by_elements, 15, 5};
    case BP_CLASS_REDUCTION: return {reduce, 12, 4};
    case BP_CLASS_MATMUL: return {matmul, 56, 8, 11};
    case BP_CLASS_CONVOLUTION: return {convolution, 30, 10, 5};
    case BP_CLASS_POOLING: return {pool, 20, 4};
    case BP_CLASS_NORMALIZATION: return {norm, 16, 5};
    case BP_CLASS_ATTENTION: return {attention, 24, 6, 6};
    case BP_CLASS_POSITIONAL: return {decoder_problem, 12, 4, 4};
    case BP_CLASS_RECURRENT: return {recurrent, 25, 5, 5};
    case BP_CLASS_QUANTIZATION: return {quantized_problem, 16, 8};
    case BP_CLASS_OPTIMIZER: return {optimizer_step, 8, 3, 1};
    case BP_CLASS_TRAINING: return {training_problem, 10, 5, 3};
    default: fail(BP_UNSUPPORTED, "operator ", op, " has no cases");
  }
}

Family family_of(bp_op op) {
  switch (op) {
    case BP_OP_AND:
    case BP_OP_OR: return {binary, 0, 8};
    case BP_OP_FILL: return {fill, 8, 4};
    case BP_OP_IOTA: return {iota, 0, 8, 0, 1U << BP_I64};
    case BP_OP_RANDOM: return {random_numbers, 8, 0};
    case BP_OP_RESHAPE: return {reshape, 4, 2};
    case BP_OP_TRANSPOSE: return {transpose, 24, 5};
    case BP_OP_BROADCAST: return {broadcast, 12, 3};
    case BP_OP_SLICE: return {slice_or_pad, 20, 4};
    case BP_OP_CONCAT: return {concatenate, 16, 3};
    case BP_OP_PAD: return {slice_or_pad, 16, 3};
    case BP_OP_GATHER: return {gather, 16, 4};
    case BP_OP_BITCAST: return {bitcast, 6, 4};
    case BP_OP_REDUCE_SUM: return {reduce, 24, 5, 2};
    case BP_OP_REDUCE_MEAN: return {reduce, 16, 5, 2};
    case BP_OP_CUMSUM: return {along_axis, 10, 3};
    case BP_OP_TOP_K: return {top_k, 12, 4};
    case BP_OP_CONV: return {convolution, 60, 10, 10};
    case BP_OP_SOFTMAX:
    case BP_OP_LOG_SOFTMAX: return {along_axis, 16, 5, 2};
    case BP_OP_CACHED_ATTENTION: return {decoder_problem, 30, 12, 6};
    case BP_OP_DEQUANTIZE: return {quantized_problem, 16, 8, 0, types::floats};
    case BP_OP_QUANTIZED_MATMUL:
    case BP_OP_QUANTIZED_CONV: return {quantized_problem, 0, 40};
    case BP_OP_BLOCK_MATMUL: return {quantized_problem, 48, 12, 4};
    default: return family_of_class(op);
  }
}

void add_operator(std::vector<Recipe>& recipes, bp_op op, unsigned first_input) {
  const Family family = family_of(op);
  const unsigned elements = family.elements != 0 ? family.elements : first_input;
  const auto build = [op, make = family.build](Problem& p, const Device&) { make(p, op); };
  for (const bp_element element : all_elements) {
    if ((elements >> element & 1U) == 0) continue;
    add_recipes(recipes, bp_op_name(op), element, BP_PRECISION_F32,
                element == BP_F32 ? family.in_float32 : family.in_other_types, build);
  }
  for (bp_precision narrow = BP_PRECISION_TF32; narrow <= BP_PRECISION_BF16; ++narrow) {
    add_recipes(recipes, bp_op_name(op), BP_F32, narrow, family.in_precision, build);
  }
}

}  // namespace

std::vector<Recipe> operator_recipes() {
#define ROW(constant, name, kind, minor, fewest, most, first_input, ...) \
  {BP_OP_##constant, types::first_input},
  constexpr std::pair<bp_op, unsigned> rows[] = {BP_OPERATORS(ROW, ROW)};
#undef ROW
  std::vector<Recipe> recipes;
  for (const auto& [op, first_input] : rows) add_operator(recipes, op, first_input);
  return recipes;
}

}  // namespace backplane::conformance
