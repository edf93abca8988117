// Random graphs of the patterns that backends fuse, with the traps that make a fusion wrong: an
// intermediate tensor that is needed elsewhere, operands in the other order, an operand that only
// looks like a bias, and an input that is read after its replacement has been computed.
#include <backplane/host/operators.hpp>
#include <numbers>

#include "conformance/case.hpp"
#include "conformance/reference/evaluate.hpp"
#include "conformance/windows.hpp"

namespace backplane::conformance {
namespace {

using reference::with;

/// Grows a graph one step at a time. Values stay near 1, so that the error bounds stay tight.
class Grower {
 public:
  Grower(Problem& problem, const Device& device)
      : p_(problem), random_(problem.random), device_(device) {}

  void convolutions() {
    begin(image());
    for (std::int64_t layers = random_.between(1, 3); layers > 0; --layers) {
      step(&Grower::convolve);
      step(&Grower::scale_and_shift, 0.25);
      step(&Grower::activate, 0.2);
      step(&Grower::residual, 0.5);
      step(&Grower::activate, 0.8);
      step(random_.pick({&Grower::pool, &Grower::squeeze_and_excite, &Grower::join, &Grower::move}),
           0.4);
    }
    step(&Grower::classify, 0.2);
    finish();
  }

  void products() {
    begin(tokens());
    step(&Grower::move, 0.2);
    for (std::int64_t layers = random_.between(1, 2); layers > 0; --layers) {
      step(&Grower::linear);
      step(&Grower::combine, 0.3);
      step(&Grower::activate, 0.6);
      step(&Grower::residual, 0.4);
      step(random_.pick({&Grower::normalize, &Grower::move, &Grower::activate}), 0.4);
    }
    finish();
  }

  void attention() {
    begin({random_.between(1, 2), random_.extent(48), random_.pick({16, 48, 64})});
    step(&Grower::attend);
    step(&Grower::linear, 0.4);
    step(&Grower::residual, 0.5);
    step(&Grower::normalize, 0.3);
    finish();
  }

  void norms() {
    begin(tokens());
    step(&Grower::combine, 0.4);
    step(&Grower::residual, 0.7);
    step(&Grower::normalize);
    step(random_.pick({&Grower::activate, &Grower::linear, &Grower::residual}), 0.6);
    finish();
  }

  void elementwise() {
    begin(random_.shape(random_.below(5), p_.variant % 8 == 7 ? 30000 : 2000));
    // Some chains have more operands than a fused kernel has room for.
    for (std::int64_t left = p_.variant % 8 == 5 ? 30 : random_.between(2, 7); left > 0; --left) {
      step(random_.pick({&Grower::combine, &Grower::combine, &Grower::activate, &Grower::function,
                         &Grower::residual}));
    }
    step(&Grower::reduce, 0.2);
    finish();
  }

  void mixture() {
    begin(random_.chance(0.5) ? image() : random_.shape(1 + random_.below(4), 2000));
    for (std::int64_t left = random_.between(3, 8); left > 0; --left) {
      step(random_.pick({&Grower::move, &Grower::move, &Grower::move, &Grower::join,
                         &Grower::combine, &Grower::activate, &Grower::residual, &Grower::reduce,
                         &Grower::linear, &Grower::convolve, &Grower::pool, &Grower::normalize}));
    }
    finish();
  }

  /// Outputs that replace inputs whose old values are still needed.
  void replacement() {
    const std::int64_t side = random_.extent(65);
    const Shape shape{side, side};
    const Value a = p_.input(p_.ordinary(shape)), b = p_.input(p_.weights(shape, side));
    switch (p_.variant % 6) {
      case 0: p_.graph.update(a, a + b); return p_.graph.update(b, a * b);
      case 1:
        p_.graph.update(a, node(BP_OP_RESHAPE, {b}, {{BP_ATTR_SHAPE, shape}}));
        return p_.graph.update(b, a);
      case 2: return p_.graph.update(a, transpose(a, {1, 0}));
      case 3: return p_.graph.update(random_.pick({a, b}), matmul(a, b));
      case 4: return p_.graph.update(a, a - slice(a, {0, 0}, {1, side}));
      default:
        p_.graph.update(a, relu(a));
        p_.graph.output(reshape(a, {side * side}));
        return p_.graph.output(matmul(b, a));
    }
  }

  /// One layer's forward pass, backward pass and update.
  void training() {
    const bool is_dense = p_.variant % 2 == 0;
    const Convolution c = any_convolution(random_, random_.pick({1, 2, 8, 9}), 500'000);
    const Shape w_shape = is_dense ? Shape{c.filters, random_.extent(129)} : c.w();
    const Value x = p_.input(p_.ordinary(is_dense ? Shape{random_.extent(65), w_shape[1]} : c.x));
    const Value w = p_.input(p_.weights(w_shape, product(w_shape) / c.filters));
    const Value bias = p_.input(p_.ordinary(Shape{c.filters}));
    const Value y =
        relu(is_dense ? matmul(x, w, false, true) + bias : conv(x, w, bias, c.settings()));
    p_.graph.output(y);

    const Value zero = scalar_like(y, 0);
    const Value dy = where(less_than(zero, y), dropout(p_.input(p_.ordinary(y.shape()))), zero);
    const auto gradient = [&](bp_op op, Value a, Value b, Value of) {
      std::vector<Setting> settings = c.settings();
      settings.emplace_back(BP_ATTR_SHAPE, of.shape());
      return node(op, {a, b}, settings);
    };
    optimize(w, is_dense ? matmul(dy, x, true, false) : gradient(BP_OP_CONV_WEIGHT_GRAD, x, dy, w));
    optimize(bias, reshape(is_dense ? sum(dy, {0}) : sum(dy, {0, 2, 3}), {c.filters}));
    p_.graph.output(is_dense ? matmul(dy, w) : gradient(BP_OP_CONV_INPUT_GRAD, dy, w, x));
  }

 private:
  using Step = Value (Grower::*)(Value);

  Shape image() {
    return {random_.pick({1, 1, 2}), channels(), random_.between(3, 14), random_.between(3, 14)};
  }
  std::int64_t channels() { return random_.pick({3, 8, 16, 16, 19, 32, 32, 48, 64}); }

  Shape tokens() {
    const std::int64_t width = random_.pick({7, 16, 33, 64, 96, 130});
    // In a square result, a column can be mistaken for a bias.
    const std::int64_t rows = random_.chance(0.25) ? width : random_.extent(48);
    return random_.chance(0.5) ? Shape{rows, width} : Shape{random_.between(1, 3), rows, width};
  }

  void begin(const Shape& shape) {
    Tensor x = p_.ordinary(shape);
    has_nan_ = p_.variant % 8 == 6;
    if (has_nan_) x = p_.sprinkle(x, {reference::not_a_number});
    trail_.push_back(p_.input(x));
  }

  /// Takes the step with some probability, unless the device declines a part of it.
  void step(Step grow, double probability = 1) {
    if (!random_.chance(probability)) return;
    const std::uint32_t before = p_.graph.data().nodes.count;
    const Value next = (this->*grow)(trail_.back());
    const std::vector<bp_verdict> verdicts = device_.supports(p_.graph);
    if (next.type().count() <= 40000 &&
        std::all_of(verdicts.begin() + before, verdicts.end(),
                    [](const bp_verdict& verdict) { return verdict.accepted != 0; })) {
      trail_.push_back(next);
    }
  }

  /// Ends the graph, and in half of the variants makes a tensor from its middle needed elsewhere.
  void finish() {
    p_.graph.output(trail_.back());
    const bp_graph data = p_.graph.data();
    std::vector<Value> middle;
    for (const NodeView& each : reference::live_nodes(GraphView(data))) {
      if (each.op() != BP_OP_FILL) middle.emplace_back(p_.graph.handle(), each.outputs()[0]);
    }
    if (middle.size() < 2 || p_.variant % 2 == 0) return;
    trail_.push_back(middle[random_.below(middle.size() - 1)]);
    if (trail_.back().element() == p_.element) step(&Grower::combine, 0.5);
    p_.graph.output(trail_.back());
  }

  Value parameter(const Shape& shape) { return p_.operand(p_.ordinary(shape), 0.8); }
  Value weights(const Shape& shape, std::int64_t fan_in) {
    return p_.operand(p_.weights(shape, fan_in), 0.8);
  }
  Value either_way(bp_op op, Value a, Value b) {
    return random_.chance(0.65) ? node(op, {a, b}) : node(op, {b, a});
  }
  static Value clip(Value x, double low, double high) {
    return minimum(maximum(x, scalar_like(x, low)), scalar_like(x, high));
  }

  Value activate(Value x) {
    switch (random_.below(14)) {
      case 0: return gelu(x);
      case 1: return node(BP_OP_GELU_TANH, {x});
      case 2: return either_way(BP_OP_MUL, x, sigmoid(x));
      case 3: return sigmoid(x);
      case 4: return tanh(x);
      case 5: return clip(x, random_.pick({0.0, -0.5}), random_.pick({6.0, 1.0}));
      case 6: return x * clip(x * (1.0 / 6) + 0.5, 0, 1);
      case 7: return where(less_than(x, scalar_like(x, 0)), x * 0.125, x);
      case 8: return x * (node(BP_OP_ERF, {x / std::numbers::sqrt2}) + 1) * 0.5;
      case 9: return x * sigmoid(x * 1.702);
      default: return relu(x);
    }
  }

  Value function(Value x) {
    switch (random_.below(7)) {
      case 0: return -x;
      case 1: return exp(-node(BP_OP_ABS, {x}));
      case 2: return sqrt(x * x + 1);
      case 3: return log(node(BP_OP_ABS, {x}) + 0.5);
      case 4: return node(BP_OP_POW, {tanh(x), scalar_like(x, random_.pick({2, 3}))});
      case 5: return cast(cast(x, p_.element == BP_F32 ? BP_F16 : BP_F32), p_.element);
      default: return where(p_.input(p_.ordinary({BP_BOOL, random_.part_of(x.shape())})), x, -x);
    }
  }

  /// A binary operator with a new operand of any shape that broadcasts.
  Value combine(Value x) {
    const bp_op op = random_.pick<bp_op>(
        {BP_OP_ADD, BP_OP_ADD, BP_OP_SUB, BP_OP_MUL, BP_OP_MUL, BP_OP_DIV, BP_OP_MAX, BP_OP_MIN});
    const Shape shape = random_.part_of(x.shape());
    if (op == BP_OP_DIV) return x / p_.operand(p_.uniform({p_.element, shape}, 0.5, 2), 0.5);
    return either_way(op, x,
                      random_.chance(0.25) ? scalar_like(x, random_.pick({-0.75, 0.5, 1.25}))
                                           : p_.operand(p_.ordinary(shape), 0.5));
  }

  /// Adds an earlier tensor of the same shape, which may be x itself, or else a new input.
  Value residual(Value x) {
    std::vector<Value> alike;
    for (const Value earlier : trail_) {
      if (earlier.type() == x.type() && (earlier.id() != x.id() || random_.chance(0.1))) {
        alike.push_back(earlier);
      }
    }
    const Value other =
        alike.empty() ? p_.input(p_.ordinary(x.shape())) : alike[random_.below(alike.size())];
    return either_way(random_.chance(0.85) ? BP_OP_ADD : BP_OP_SUB, x, other);
  }

  Value scale_and_shift(Value x) {
    if (x.type().rank() != 4) return x;
    const Shape per_channel{x.shape()[1], 1, 1};
    const Value scaled = random_.chance(0.6) ? x * parameter(per_channel) : x;
    return either_way(BP_OP_ADD, scaled, parameter(per_channel));
  }

  Value convolve(Value x) {
    const Shape shape = x.shape();
    if (shape.size() != 4) return x;
    const std::int64_t size = random_.pick({1, 1, 3, 3, 3, 5});
    Convolution c{shape, random_.chance(0.6) ? shape[1] : channels(), 1,
                  Window::square(2, size, random_.pick({1, 1, 1, 2}), size / 2)};
    if (random_.chance(0.1)) c.window = any_window(random_, shape);
    const bool too_costly = product(c.y()) * shape[1] * product(c.window.size) > 5'000'000;
    if (too_costly || (size > 1 && random_.chance(0.25))) c.filters = c.groups = shape[1];
    p_.may_spread = has_nan_;

    const Value w = weights(c.w(), product(c.w()) / c.filters);
    const auto apply = [&](Value to) {
      return random_.chance(0.7) ? conv(to, w, parameter({c.filters}), c.settings())
                                 : conv(to, w, c.settings());
    };
    // Two convolutions meet in one sum, and share their weights.
    return random_.chance(0.15) ? apply(x) + apply(relu(x)) : apply(x);
  }

  Value pool(Value x) {
    if (x.type().rank() != 4) return x;
    const Window window = usual_pooling(random_, x.shape());
    std::vector<Setting> settings = window.settings();
    settings.emplace_back(BP_ATTR_WINDOW, window.size);
    return node(random_.chance(0.6) ? BP_OP_MAX_POOL : BP_OP_AVG_POOL, {x}, settings);
  }

  Value squeeze_and_excite(Value x) {
    if (x.type().rank() != 4) return x;
    const std::int64_t count = x.shape()[1];
    return either_way(BP_OP_MUL, x,
                      sigmoid(conv(mean(x, {2, 3}), weights({count, count, 1, 1}, count))));
  }

  Value classify(Value x) {
    if (x.type().rank() != 4) return x;
    const Value pooled = random_.chance(0.6) ? mean(x, {2, 3}) : x;
    return linear(reshape(pooled, {x.shape()[0], pooled.type().count() / x.shape()[0]}));
  }

  Value project(Value x, std::int64_t width) {
    const std::int64_t depth = x.shape().back();
    const bool transposed = random_.chance(0.4);
    const Value w = weights(transposed ? Shape{width, depth} : Shape{depth, width}, depth);
    const Value y = matmul(x, w, false, transposed);
    return random_.chance(0.75) ? either_way(BP_OP_ADD, y, parameter({width})) : y;
  }

  Value linear(Value x) {
    const Shape shape = x.shape();
    if (shape.size() < 2) return x;
    const bool same_width = shape.back() <= 130 && random_.chance(0.5);
    const std::int64_t width = same_width ? shape.back() : random_.extent(100);
    const Value y = project(x, width);
    switch (random_.below(8)) {
      case 0: return y + parameter({shape[shape.size() - 2], 1});
      case 1: return y * sigmoid(project(x, width));
      default: return y;
    }
  }

  Value attend(Value x) {
    const std::int64_t batch = x.shape()[0], length = x.shape()[1], width = x.shape()[2];
    const std::int64_t heads = random_.pick({1, 2, 4}), depth = width / heads;
    const Value packed = random_.chance(0.3) ? project(x, 3 * width) : Value();
    const auto split = [&](std::int64_t part, Ints axes) {
      const Value all = packed ? slice(packed, {0, 0, part * width}, x.shape()) : project(x, width);
      return transpose(reshape(all, {batch, length, heads, depth}), axes);
    };
    const Value q = split(0, {0, 2, 1, 3}), v = split(2, {0, 2, 1, 3});
    Tensor hidden({p_.element, {batch, 1, random_.pick({std::int64_t{1}, length}), length}},
                  p_.judged_as);
    for (std::int64_t i = 0; i < hidden.count(); ++i) {
      if (i % length != 0 && random_.chance(0.3)) hidden[i].value = -8192;
    }
    const Value mask = random_.chance(0.5) ? p_.operand(hidden) : Value();

    Value y;
    if (random_.chance(0.7)) {
      std::vector<Value> operands{q, split(1, {0, 2, 1, 3}), v};
      if (mask) operands.push_back(mask);
      y = node(BP_OP_ATTENTION, operands, {{BP_ATTR_CAUSAL, !has_nan_ && random_.chance(0.4)}});
    } else {
      const Value scores =
          matmul(q, split(1, {0, 2, 3, 1})) / std::sqrt(static_cast<double>(depth));
      y = matmul(softmax(mask ? scores + mask : scores, random_.chance(0.8) ? 3 : 2), v);
    }
    return reshape(transpose(y, {0, 2, 1, 3}), x.shape());
  }

  Value normalize(Value x) {
    const Shape shape = x.shape();
    const Shape row{shape.back()};
    const std::size_t any_axis =
        random_.chance(0.7) ? shape.size() - 1 : random_.below(shape.size());
    const auto axis = static_cast<std::int64_t>(any_axis);
    switch (random_.below(7)) {
      case 0: return node(BP_OP_RMS_NORM, {x, parameter(row)}, {{BP_ATTR_EPSILON, 0.01}});
      case 1: return softmax(x, axis);
      case 2: return log_softmax(x, axis);
      case 3: {
        const Value centred = x - mean(x, {axis});
        return centred / sqrt(mean(centred * centred, {axis}) + 0.01) * parameter(row);
      }
      default:
        return node(BP_OP_LAYER_NORM, {x, parameter(row), parameter(row)},
                    {{BP_ATTR_EPSILON, 0.01}});
    }
  }

  Value reduce(Value x) {
    if (x.shape().empty()) return x;
    const bp_op op = random_.pick<bp_op>({BP_OP_REDUCE_MEAN, BP_OP_REDUCE_MAX, BP_OP_REDUCE_MIN});
    const Value reduced = node(op, {x}, {{BP_ATTR_AXES, random_.below(x.shape().size())}});
    return random_.chance(0.6) ? x - reduced : reduced;
  }

  Value join(Value x) {
    const std::size_t axis =
        x.type().rank() == 4 && random_.chance(0.7) ? 1 : random_.below(x.type().rank());
    const Value other = random_.chance(0.5)
                            ? activate(x)
                            : p_.operand(p_.ordinary(with(x.shape(), axis, random_.extent(17))));
    return concatenate({x, other}, static_cast<std::int64_t>(axis));
  }

  /// The steps that a backend may turn into a view.
  Value move(Value x) {
    const Shape shape = x.shape();
    const std::size_t axis = random_.below(shape.size());
    const std::int64_t extent = shape[axis];
    const Shape origin = Shape::filled(shape.size(), 0), ones = Shape::filled(shape.size(), 1);
    switch (random_.below(8)) {
      case 0: return reshape(x, {extent, product(shape) / extent});
      case 1: return slice(x, with(origin, axis, extent / 2), with(shape, axis, (extent + 1) / 2));
      case 2: return slice(x, with(origin, axis, extent - 1), shape, with(ones, axis, -1));
      case 3:
        return node(BP_OP_PAD, {x, scalar_like(x, random_.pick({0.0, 0.5}))},
                    {{BP_ATTR_STARTS, with(origin, axis, 1)},
                     {BP_ATTR_SHAPE, with(shape, axis, extent + 3)}});
      case 4: return broadcast(slice(x, origin, with(shape, axis, 1)), shape);
      case 5: {
        const Tensor taken = p_.uniform({BP_I64, {extent + 1}}, 0, static_cast<double>(extent - 1));
        return gather(x, p_.operand(taken, 0.7), static_cast<std::int64_t>(axis));
      }
      default: return transpose(x, random_.permutation(shape.size()));
    }
  }

  Value dropout(Value x) {
    if (random_.chance(0.5)) return x;
    const Value key = p_.input(p_.uniform({BP_I64, {2}}, 0, 1e9));
    const Value draw = node(BP_OP_RANDOM, {key}, {{BP_ATTR_SHAPE, x.shape()}});
    return where(less_than(draw, scalar_like(draw, 0.25)), scalar_like(x, 0), x / 0.75);
  }

  void optimize(Value parameter, Value gradient) {
    const bp_op op = random_.pick<bp_op>({BP_OP_SGD_STEP, BP_OP_ADAMW_STEP, BP_OP_ADADELTA_STEP});
    const std::uint32_t states = op == BP_OP_SGD_STEP ? 1 : 2;
    std::vector<Value> operands{parameter, gradient};
    while (operands.size() < 2 + states) {
      operands.push_back(p_.input(p_.uniform(parameter.type(), 0.25, 1)));
    }
    operands.push_back(p_.input(p_.scalar(0.5)));
    if (op == BP_OP_ADAMW_STEP) operands.push_back(p_.input(p_.scalar(3)));
    const Value next = node(op, operands);
    p_.graph.update(parameter, next);
    for (std::uint32_t i = 1; i <= states; ++i) p_.graph.update(operands[i + 1], next.sibling(i));
  }

  Problem& p_;
  Random& random_;
  const Device& device_;
  /// The first input, and the result of each step since.
  std::vector<Value> trail_;
  bool has_nan_ = false;
};

}  // namespace

std::vector<Recipe> graph_recipes() {
  const struct {
    const char* group;
    void (Grower::*grow)();
    int in_float32, in_other_modes;
  } kinds[] = {
      {"graph_conv", &Grower::convolutions, 96, 12},
      {"graph_matmul", &Grower::products, 96, 12},
      {"graph_attention", &Grower::attention, 32, 6},
      {"graph_norm", &Grower::norms, 40, 6},
      {"graph_elementwise", &Grower::elementwise, 96, 8},
      {"graph_mixed", &Grower::mixture, 128, 12},
      {"graph_replace", &Grower::replacement, 18, 6},
      {"graph_training", &Grower::training, 16, 4},
  };
  std::vector<Recipe> recipes;
  for (const auto& kind : kinds) {
    const auto build = [grow = kind.grow](Problem& problem, const Device& device) {
      (Grower(problem, device).*grow)();
    };
    add_recipes(recipes, kind.group, BP_F32, BP_PRECISION_F32, kind.in_float32, build);
    for (const bp_element element : {BP_F64, BP_F16, BP_BF16}) {
      add_recipes(recipes, kind.group, element, BP_PRECISION_F32, kind.in_other_modes / 2, build);
    }
    for (bp_precision narrow = BP_PRECISION_TF32; narrow <= BP_PRECISION_BF16; ++narrow) {
      add_recipes(recipes, kind.group, BP_F32, narrow, kind.in_other_modes, build);
    }
  }
  return recipes;
}

}  // namespace backplane::conformance
