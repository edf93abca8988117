#include <gmock/gmock.h>

#include <backplane/backplane.hpp>
#include <backplane/train.hpp>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

namespace backplane {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Numbers = std::vector<double>;
using Function = std::function<Value(Graph&, Values)>;

/// A function of float64 tensors, and its gradient for a weighted sum of its result.
class Differentiated {
 public:
  Differentiated(const Function& function, const std::vector<Shape>& shapes) {
    Graph graph;
    std::vector<Value> inputs;
    for (const Shape& shape : shapes) inputs.push_back(graph.input({BP_F64, shape}));
    const Value result = function(graph, inputs);
    const Value seed = graph.input(result.type());
    std::vector<Value> outputs = gradients(result * seed, inputs);
    outputs.push_back(result);
    for (const Value output : outputs) {
      graph.output(output);
      inputs_.push_back(device_.allocate(output.type().bytes()));
      outputs_.push_back(device_.allocate(output.type().bytes()));
    }
    plan_ = queue_.prepare(graph);
  }

  std::size_t result_count() const { return outputs_.back().size() / sizeof(double); }

  /// Takes the inputs and then the weights. Gives the gradients and then the result.
  std::vector<Numbers> operator()(const std::vector<Numbers>& inputs) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) queue_.write(inputs_[i], inputs[i]);
    plan_.run(std::vector<bp_binding>(inputs_.begin(), inputs_.end()),
              std::vector<bp_binding>(outputs_.begin(), outputs_.end()));
    std::vector<Numbers> outputs;
    for (const Buffer& output : outputs_) outputs.push_back(queue_.read<double>(output));
    return outputs;
  }

 private:
  Device device_ = Runtime({.threads = 1, .skip_trials = true}).open("cpu_generic");
  Queue queue_ = device_.create_queue();
  Plan plan_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
};

struct Case {
  std::string name;
  std::vector<Shape> shapes;
  Function function;
  double low = -2;
  double high = 2;
};

Function plain(bp_op op, std::vector<Setting> settings = {}) {
  return [=](Graph&, Values x) { return node(op, x, settings); };
}

/// 0, -1, ..., -(limit - 1), 0, ... along the axis: repeated, and counted from the end.
Value indices(Graph& graph, const Shape& shape, int axis, int limit) {
  const Value position = graph.add(BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, shape}, {BP_ATTR_AXIS, axis}});
  return -node(BP_OP_REM, {position, graph.fill({BP_I64, {}}, limit)});
}

Function scatter(int combine, int limit) {
  return [=](Graph& graph, Values x) {
    return node(BP_OP_SCATTER_ELEMENTS, {x[0], indices(graph, x[1].shape(), 1, limit), x[1]},
                {{BP_ATTR_AXIS, 1}, {BP_ATTR_COMBINE, combine}});
  };
}

void add_elementwise(std::vector<Case>& cases) {
  for (bp_op op = BP_OP_ABS; op <= BP_OP_GELU_TANH; ++op) {
    Case unary{bp_op_name(op), {{3, 5}}, plain(op), -0.9, 0.9};
    if (op == BP_OP_SQRT || op == BP_OP_LOG || op == BP_OP_ACOSH) unary.low = 1.2;
    if (unary.low > 0) unary.high = 3;
    cases.push_back(unary);
  }
  for (bp_op op = BP_OP_ADD; op <= BP_OP_MIN; ++op) {
    cases.push_back({bp_op_name(op), {{2, 1, 4}, {3, 1}}, plain(op), 0.3, 3});
  }
  cases.push_back({"select", {{2, 3}, {3}, {}}, [](Graph&, Values x) {
                     return where(less_than(x[0], x[1]), x[1], x[2]);
                   }});
  cases.push_back({"power_of_negative_base", {{7}}, [](Graph&, Values x) {
                     return node(BP_OP_POW, {x[0], scalar_like(x[0], 3)});
                   }});
  cases.push_back(
      {"value_used_twice", {{4}, {2}}, [](Graph&, Values x) { return x[0] * x[0] + exp(x[0]); }});
}

void add_movement(std::vector<Case>& cases) {
  const std::vector<Case> more = {
      {"reshape", {{2, 6}}, plain(BP_OP_RESHAPE, {{BP_ATTR_SHAPE, {3, 4}}})},
      {"transpose", {{2, 3, 4}}, plain(BP_OP_TRANSPOSE, {{BP_ATTR_AXES, {1, 2, 0}}})},
      {"broadcast", {{3, 1}}, plain(BP_OP_BROADCAST, {{BP_ATTR_SHAPE, {2, 3, 4}}})},
      {"slice",
       {{7, 6, 2}},
       [](Graph&, Values x) {
         return slice(x[0], {1, 5, 1}, {3, 2, 1}, {2, -3, -1});
       }},
      {"concat", {{2, 1}, {2, 3}, {2, 2}}, plain(BP_OP_CONCAT, {{BP_ATTR_AXIS, 1}})},
      {"pad",
       {{2, 3}, {}},
       plain(BP_OP_PAD,
             {{BP_ATTR_STARTS, {1, 0}}, {BP_ATTR_SHAPE, {4, 6}}, {BP_ATTR_STRIDES, {1, 2}}})},
      {"embedding",
       {{4, 3}},
       [](Graph& graph, Values x) {
         return gather(x[0], indices(graph, {2, 5}, 1, 3));
       }},
      {"gather_with_a_scalar",
       {{2, 4, 3}},
       [](Graph& graph, Values x) {
         return gather(x[0], graph.fill({BP_I32, {}}, 2), 1);
       }},
      {"gather_elements",
       {{3, 4}},
       [](Graph& graph, Values x) {
         return node(BP_OP_GATHER_ELEMENTS, {x[0], indices(graph, {2, 6}, 1, 3)},
                     {{BP_ATTR_AXIS, 1}});
       }},
      {"scatter_replace", {{3, 5}, {2, 3}}, scatter(BP_COMBINE_REPLACE, 3)},
      {"scatter_add", {{3, 5}, {2, 4}}, scatter(BP_COMBINE_ADD, 2)}};
  cases.insert(cases.end(), more.begin(), more.end());
}

void add_reductions(std::vector<Case>& cases) {
  for (bp_op op = BP_OP_REDUCE_SUM; op <= BP_OP_REDUCE_MIN; ++op) {
    cases.push_back({bp_op_name(op), {{2, 3, 4}}, plain(op, {{BP_ATTR_AXES, {0, 2}}})});
  }
  for (const bp_op op : {BP_OP_CUMSUM, BP_OP_SOFTMAX, BP_OP_LOG_SOFTMAX}) {
    cases.push_back({bp_op_name(op), {{2, 4, 3}}, plain(op, {{BP_ATTR_AXIS, 1}})});
  }
  cases.push_back({"top_k", {{3, 5}}, plain(BP_OP_TOP_K, {{BP_ATTR_COUNT, 2}})});
  cases.push_back({"layer_norm", {{2, 3, 5}, {5}, {5}}, plain(BP_OP_LAYER_NORM)});
  cases.push_back({"bare_layer_norm", {{3, 5}}, plain(BP_OP_LAYER_NORM, {{BP_ATTR_EPSILON, 0.1}})});
  cases.push_back({"rms_norm", {{2, 3, 5}, {5}}, plain(BP_OP_RMS_NORM)});
  const std::vector<Shape> batch{{3, 2, 4}, {2}, {2}};
  cases.push_back({"batch_norm", batch, plain(BP_OP_BATCH_NORM)});
  cases.push_back({"batch_norms_statistics", batch, [](Graph&, Values x) {
                     const Value y = node(BP_OP_BATCH_NORM, x);
                     return y * reshape(y.sibling(1) + y.sibling(2), {2, 1});
                   }});
  cases.push_back({"gradient_of_a_gradient", {{3, 5}, {5}}, [](Graph&, Values x) {
                     return gradients(gelu(node(BP_OP_LAYER_NORM, x)), {x[0]})[0];
                   }});
}

void add_products(std::vector<Case>& cases) {
  for (const int flags : {0, 1, 2, 3}) {
    const bool a = (flags & 1) != 0;
    const bool b = (flags & 2) != 0;
    const Function product = [=](Graph&, Values x) { return matmul(x[0], x[1], a, b); };
    const Shape left = a ? Shape{2, 1, 4, 3} : Shape{2, 1, 3, 4};
    cases.push_back(
        {concat("shared_matmul_", flags), {left, b ? Shape{5, 4} : Shape{4, 5}}, product});
    cases.push_back(
        {concat("batched_matmul_", flags), {left, b ? Shape{3, 2, 4} : Shape{3, 4, 2}}, product});
  }
  const std::vector<Shape> heads{{2, 2, 3, 4}, {2, 2, 5, 4}, {2, 2, 5, 2}};
  const std::vector<Shape> masked{heads[0], heads[1], heads[2], {2, 1, 1, 5}};
  cases.push_back({"attention", heads, plain(BP_OP_ATTENTION)});
  cases.push_back({"causal_attention", heads, plain(BP_OP_ATTENTION, {{BP_ATTR_CAUSAL, 1}})});
  cases.push_back(
      {"attention_with_a_mask", masked, plain(BP_OP_ATTENTION, {{BP_ATTR_SCALE, 0.3}})});
  cases.push_back({"masked_attention", masked, [](Graph& graph, Values x) {
                     const Value visible = cast(indices(graph, {1, 1, 3, 5}, 3, 2), BP_BOOL);
                     return node(BP_OP_MASKED_ATTENTION, {x[0], x[1], x[2], x[3], visible},
                                 {{BP_ATTR_CAUSAL, 1}});
                   }});
  cases.push_back({"masked_attention_with_a_blind_query", heads, [](Graph& graph, Values x) {
                     const Value row = cast(indices(graph, {1, 1, 3, 1}, 2, 3), BP_F64);
                     return node(BP_OP_MASKED_ATTENTION, {x[0], x[1], x[2], log(-row)},
                                 {{BP_ATTR_ZERO_NAN, 1}});
                   }});
  cases.push_back({"guarded_softmax_of_a_hidden_row", {{3, 5}}, [](Graph& graph, Values x) {
                     const Value row = cast(indices(graph, {3, 1}, 0, 3), BP_F64);
                     const Value y = softmax(x[0] + log(-row));
                     return where(node(BP_OP_NOT, {equal(y, y)}), scalar_like(y, 0), y);
                   }});
  cases.push_back({"attention_with_a_blind_query", heads, [](Graph& graph, Values x) {
                     const Value row = cast(indices(graph, {1, 1, 3, 1}, 2, 3), BP_F64);
                     return node(BP_OP_ATTENTION, {x[0], x[1], x[2], log(-row)});
                   }});
}

void add_windows(std::vector<Case>& cases) {
  const Setting pads(BP_ATTR_PADS, {1, 0, 2, 1});
  const Setting strides(BP_ATTR_STRIDES, {2, 3});
  const Setting dilations(BP_ATTR_DILATIONS, {1, 2});
  const Setting window(BP_ATTR_WINDOW, {3, 2});
  const Setting groups(BP_ATTR_GROUPS, 2);
  const Shape image{2, 4, 6, 7};
  const std::vector<Case> more = {
      {"conv", {{2, 2, 5, 5}, {3, 2, 3, 3}, {3}}, plain(BP_OP_CONV)},
      {"grouped_conv",
       {image, {6, 2, 3, 2}, {6}},
       plain(BP_OP_CONV, {pads, strides, dilations, groups})},
      {"depthwise_conv", {image, {4, 1, 3, 3}}, plain(BP_OP_CONV, {{BP_ATTR_GROUPS, 4}, pads})},
      {"conv_1d", {{2, 2, 7}, {3, 2, 3}, {3}}, plain(BP_OP_CONV, {{BP_ATTR_STRIDES, 2}})},
      {"conv_3d", {{1, 2, 3, 4, 3}, {2, 2, 2, 2, 2}}, plain(BP_OP_CONV, {{BP_ATTR_PADS, 1}})},
      {"transposed_conv",
       {{2, 6, 4, 3}, {6, 2, 3, 2}},
       plain(BP_OP_CONV_INPUT_GRAD, {{BP_ATTR_SHAPE, image}, pads, strides, groups})},
      {"max_pool", {image}, plain(BP_OP_MAX_POOL, {window, pads, strides, dilations})},
      {"max_pool_of_relu",
       {image},
       [=](Graph&, Values x) {
         return node(BP_OP_MAX_POOL, {relu(x[0] - 1.0)}, {window, pads});
       }},
      {"max_pool_of_a_relu_that_is_also_read",
       {image},
       [](Graph&, Values x) {
         const Value y = relu(x[0]);
         return y * node(BP_OP_MAX_POOL, {y}, {{BP_ATTR_WINDOW, {3, 3}}, {BP_ATTR_PADS, 1}});
       }},
      {"avg_pool", {image}, plain(BP_OP_AVG_POOL, {window, pads, strides})},
      {"avg_pool_counting_pads",
       {image},
       plain(BP_OP_AVG_POOL, {window, pads, {BP_ATTR_COUNT_PADS, 1}})}};
  cases.insert(cases.end(), more.begin(), more.end());
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const auto add :
       {add_elementwise, add_movement, add_reductions, add_products, add_windows}) {
    add(cases);
  }
  return cases;
}

class GradientRule : public ::testing::TestWithParam<Case> {};

TEST_P(GradientRule, MatchesFiniteDifferences) {
  const Case& tried = GetParam();
  const Differentiated function(tried.function, tried.shapes);
  std::mt19937 random(1);
  const auto draw = [&](std::size_t count) {
    Numbers values(count);
    for (double& value : values) {
      value = std::uniform_real_distribution(tried.low, tried.high)(random);
    }
    return values;
  };
  std::vector<Numbers> inputs;
  for (const Shape& shape : tried.shapes) inputs.push_back(draw(product(shape)));
  inputs.push_back(draw(function.result_count()));
  const auto weighted_sum = [&] {
    const Numbers result = function(inputs).back();
    return std::inner_product(result.begin(), result.end(), inputs.back().begin(), 0.0);
  };

  const std::vector<Numbers> found = function(inputs);
  constexpr double step = 1e-6;
  for (std::size_t input = 0; input < tried.shapes.size(); ++input) {
    ASSERT_EQ(found[input].size(), inputs[input].size());
    for (std::size_t i = 0; i < inputs[input].size(); ++i) {
      const double centre = inputs[input][i];
      inputs[input][i] = centre + step;
      const double above = weighted_sum();
      inputs[input][i] = centre - step;
      const double slope = (above - weighted_sum()) / (2 * step);
      inputs[input][i] = centre;
      ASSERT_NEAR(found[input][i], slope, 1e-6 * (1 + std::abs(slope)))
          << "input " << input << ", element " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GradientRule, ::testing::ValuesIn(all_cases()),
                         [](const auto& tried) { return tried.param.name; });

TEST(Gradient, OfAProductWithZerosIsTheProductOfTheOthers) {
  const Differentiated function(plain(BP_OP_REDUCE_PROD, {{BP_ATTR_AXES, {1}}}), {{2, 3}});
  EXPECT_THAT(function({{2, 0, 3, 0, 0, 5}, {1, 1}})[0], ElementsAre(0, 6, 0, 0, 0, 0));
}

TEST(Gradient, OfANormAtZeroIsZero) {
  const auto power = [](Value x, double p) { return node(BP_OP_POW, {x, scalar_like(x, p)}); };
  const Differentiated l2([](Graph&, Values x) { return sqrt(sum(x[0] * x[0], {1})); }, {{2, 2}});
  EXPECT_THAT(l2({{0, 0, 0, -2}, {1, 1}})[0], ElementsAre(0, 0, 0, -1));
  const Differentiated l4([&](Graph&, Values x) { return power(sum(power(x[0], 4), {1}), 0.25); },
                          {{2, 2}});
  EXPECT_THAT(l4({{0, 0, 0, -2}, {1, 1}})[0], ElementsAre(0, 0, 0, -1));
  EXPECT_THAT(Differentiated(plain(BP_OP_SQRT), {{1}})({{0}, {1}})[0], ElementsAre(HUGE_VAL));
}

TEST(Gradient, IsSplitEvenlyAtATie) {
  EXPECT_THAT(Differentiated(plain(BP_OP_MAX), {{2}, {2}})({{1, 3}, {1, 2}, {1, 1}})[0],
              ElementsAre(0.5, 1));
  const Differentiated largest(plain(BP_OP_REDUCE_MAX, {{BP_ATTR_AXES, {0}}}), {{3}});
  EXPECT_THAT(largest({{4, 1, 4}, {1}})[0], ElementsAre(0.5, 0, 0.5));
}

TEST(Gradient, PassesThroughFloatCastsAndStopsAtIntegers) {
  const Differentiated function(
      [](Graph&, Values x) {
        return cast(cast(x[0], BP_F16) * 3.0, BP_F64) + cast(cast(x[0], BP_I32), BP_F64);
      },
      {{2}});
  EXPECT_THAT(function({{1.5, -2}, {1, 2}})[0], ElementsAre(3, 6));
}

TEST(Gradient, NamesEveryOperatorWithoutOneAndLeavesTheGraphAlone) {
  Graph graph;
  const Value x = graph.input({BP_F32, {2, 3}});
  const Value scattered = scatter(BP_COMBINE_MUL, 3)(graph, {x, x});
  const Value result = relu(node(BP_OP_SGD_STEP, {scattered, x, x, scalar_like(x, 1)}));
  const std::uint32_t nodes = graph.data().nodes.count;
  EXPECT_THAT([&] { gradients(result, {x}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("scatter_elements"), HasSubstr("sgd_step"))));
  EXPECT_EQ(graph.data().nodes.count, nodes);

  const Value after = graph.input(x.type());
  EXPECT_EQ(gradients(result * after, {after})[0].type(), x.type());
}

}  // namespace
}  // namespace backplane
