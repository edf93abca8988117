#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "nn/rig.hpp"
#include "nn/run_program.hpp"
#include "onnx/lowering.hpp"
#include "onnx/reader.hpp"
#include "passes/fold_weights.hpp"
#include "passes/simplify.hpp"

namespace backplane::testing {
namespace {

using nn::Program;
using nn::Tensor;

constexpr double infinity = std::numeric_limits<double>::infinity();

class Passes : public ::testing::Test {
 protected:
  Tensor random_tensor(const TensorType& type) {
    Tensor tensor(type);
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      tensor.set(i, static_cast<double>(random() % 17) / (is_float(type.element) ? 4 : 1) - 2);
    }
    return tensor;
  }
  Value input(const Shape& shape, bp_element element = BP_F32) {
    inputs.push_back(random_tensor({element, shape}));
    return program.graph.input({element, shape});
  }
  Value constant(const Shape& shape, bp_element element = BP_F32) {
    return program.constant(random_tensor({element, shape}));
  }
  /// Hides the last key of each row from the second batch item.
  Value visible(const Shape& shape) {
    const Value mask = input(shape, BP_BOOL);
    for (std::int64_t i = 0; i < product(shape); ++i)
      inputs.back().set(i, std::int64_t{i + 1 < product(shape)});
    return mask;
  }

  std::vector<double> run(Program& target) const { return run_program(device, target, inputs); }

  /// The operators that remain, apart from scalars, once the results are seen to be the same.
  std::string simplified(Value result) {
    program.outputs = {result};
    Program simpler = nn::simplify(program);
    EXPECT_EQ(to_string(simpler.outputs[0].type()), to_string(result.type()));
    const std::vector<double> got = run(simpler), expected = run(program);
    for (std::size_t i = 0; i < got.size(); ++i) {
      EXPECT_NEAR(got[i], expected[i], 1e-5 * (1 + std::abs(expected[i]))) << i;
    }
    const bp_graph data = simpler.graph.data();
    const std::vector<bool> needed = nn::needed_tensors(GraphView(data), simpler.outputs);
    std::string names;
    for (const NodeView node : GraphView(data)) {
      if (nn::is_needed(node, needed) && node.op() != BP_OP_FILL)
        names += concat(names.empty() ? "" : " ", bp_op_name(node.op()));
    }
    program = Program();
    inputs.clear();
    return names;
  }

  Value random_step(Value x, const std::vector<Value>& pool);

  std::mt19937 random{1};
  const Device device = make_runtime().open("cpu_generic");
  Program program;
  std::vector<Tensor> inputs;
};

Value erf(Value x) { return node(BP_OP_ERF, {x}); }
Value power(Value x, double exponent) { return node(BP_OP_POW, {x, scalar_like(x, exponent)}); }

TEST_F(Passes, FindGeluInAnyOrderOfItsFactors) {
  const auto gate = [](Value x) { return erf(x / std::numbers::sqrt2) + 1; };
  Value x = input({9});
  EXPECT_EQ(simplified(x * gate(x) * 0.5), "gelu");
  x = input({9});
  EXPECT_EQ(simplified(0.5 * x * gate(x)), "gelu");
  x = input({9});
  EXPECT_EQ(simplified(x * (gate(x) / 2)), "gelu");
  x = input({9}) * 3;
  EXPECT_EQ(simplified(x * 0.5 * gate(x)), "mul gelu");
  x = input({9});
  EXPECT_EQ(simplified(0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * power(x, 3))))),
            "gelu_tanh");
  x = input({9});
  EXPECT_EQ(simplified(0.5 * x * (1 + tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))),
            "gelu_tanh");
}

TEST_F(Passes, LeaveWhatOnlyLooksLikeGelu) {
  Value x = input({9});
  EXPECT_THAT(simplified(x * 0.5 * (erf(x / 1.41) + 1)), HasSubstr("erf"));
  x = input({9});
  EXPECT_THAT(simplified(x * 0.5 * (erf(input({9}) / std::numbers::sqrt2) + 1)), HasSubstr("erf"));
}

TEST_F(Passes, FindLayerAndRmsNormsOverTheLastAxisOnly) {
  const auto normalized = [](Value x, std::int64_t axis) {
    return (x - mean(x, {axis})) / sqrt(mean(power(x - mean(x, {axis}), 2), {axis}) + 1e-5);
  };
  EXPECT_EQ(simplified(normalized(input({4, 4}), 1) * constant({4}) + constant({1, 4})),
            "layer_norm");
  EXPECT_EQ(simplified(normalized(input({4, 4}), 1) * constant({4, 1})), "layer_norm mul");
  EXPECT_THAT(simplified(normalized(input({4, 4}), 0)), ::testing::Not(HasSubstr("norm")));
  const Value x = input({3, 5});
  EXPECT_EQ(simplified(constant({5}) * (x * (1 / sqrt(mean(x * x, {1}) + 1e-6)))), "rms_norm");
}

TEST_F(Passes, FindAttentionHoweverItIsScaledAndMasked) {
  const auto q = [&] { return input({2, 3, 4, 8}); };
  const auto k = [&] { return transpose(input({2, 3, 5, 8}), {0, 1, 3, 2}); };
  const auto attend = [&](Value scores) { return matmul(softmax(scores), input({2, 3, 5, 6})); };
  EXPECT_EQ(simplified(attend(matmul(q() * 0.5, k() * 0.5))), "masked_attention");
  EXPECT_EQ(simplified(attend(broadcast(input({2, 1, 1, 5}), {2, 1, 4, 5}) + matmul(q(), k()) / 4)),
            "masked_attention");
  EXPECT_EQ(simplified(attend((matmul(q(), k()) + input({2, 3, 4, 5})) * 0.25)),
            "mul masked_attention");
  Value scores = matmul(q(), k());
  EXPECT_EQ(
      simplified(attend(where(visible({2, 1, 1, 5}), scores, scalar_like(scores, -infinity)))),
      "select masked_attention");
  scores = matmul(q(), k());
  EXPECT_EQ(simplified(attend(where(visible({2, 1, 1, 5}), scores, scalar_like(scores, -1)))),
            "select masked_attention");
  EXPECT_THAT(simplified(matmul(softmax(matmul(q(), k()), 2), input({2, 3, 5, 6}))),
              HasSubstr("softmax"));
}

TEST_F(Passes, FindAttentionWhoseHeadsAreFoldedIntoTheBatch) {
  const Value scores =
      reshape(matmul(input({6, 4, 8}), input({6, 5, 8}), false, true), {2, 3, 4, 5});
  const Value weights = softmax(reshape(scores + input({2, 1, 1, 5}), {6, 4, 5}));
  EXPECT_THAT(simplified(matmul(weights, input({6, 5, 8}))), HasSubstr("attention"));
}

TEST_F(Passes, TurnAConstantTriangularMaskIntoTheCausalFlag) {
  const auto with_diagonal = [&](int diagonal) {
    const auto positions = [&](int axis) {
      return program.graph.add(BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, {70, 70}}, {BP_ATTR_AXIS, axis}});
    };
    const Value x = input({1, 2, 70, 4});
    const Value mask = where(less_than(positions(0) + diagonal, positions(1)),
                             scalar_like(x, -infinity), scalar_like(x, 0));
    return simplified(matmul(softmax(matmul(x, x, false, true) + mask), x));
  };
  EXPECT_EQ(with_diagonal(0), "masked_attention");
  EXPECT_THAT(with_diagonal(1), HasSubstr("select"));
}

TEST_F(Passes, FindACausalMaskThatIsMadeFromARowAndAColumnOfPositions) {
  const auto with_stride = [&](int stride) {
    const Value positions =
        program.graph.add(BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, {1500}}, {BP_ATTR_AXIS, 0}});
    const Value x = input({1, 1, 1500, 2});
    const Value is_later =
        less_than(reshape(positions * stride, {1500, 1}), reshape(positions, {1, 1500}));
    const Value mask = where(is_later, scalar_like(x, -infinity), scalar_like(x, 0));
    return simplified(matmul(softmax(matmul(x, x, false, true) + mask), x));
  };
  EXPECT_EQ(with_stride(1), "masked_attention");
  EXPECT_THAT(with_stride(2), HasSubstr("less"));
}

TEST_F(Passes, GiveAConvolutionTheZerosAroundItsInput) {
  const auto convolved = [&](double padding) {
    const Value x = input({1, 2, 4, 4});
    const Value padded = node(BP_OP_PAD, {x, scalar_like(x, padding)},
                              {{BP_ATTR_STARTS, {0, 0, 1, 0}}, {BP_ATTR_SHAPE, {1, 2, 6, 5}}});
    return simplified(conv(padded, constant({3, 2, 3, 3}), {{BP_ATTR_PADS, {0, 1, 2, 0}}}));
  };
  EXPECT_EQ(convolved(0), "conv");
  EXPECT_EQ(convolved(1), "pad conv");
}

/// Throws if the operands that it draws do not fit.
Value Passes::random_step(Value x, const std::vector<Value>& pool) {
  const auto other = [&] { return cast(pool[random() % pool.size()], x.element()); };
  const auto one_of = [&](std::initializer_list<bp_op> ops) {
    return ops.begin()[random() % ops.size()];
  };
  Shape shape = x.shape();
  const std::size_t rank = shape.size();
  const auto axis = static_cast<std::int64_t>(random() % std::max<std::size_t>(rank, 1));
  switch (random() % 13) {
    case 0:
      return node(one_of({BP_OP_ABS, BP_OP_NEG, BP_OP_SIGN, BP_OP_RELU, BP_OP_FLOOR, BP_OP_CEIL,
                          BP_OP_ROUND}),
                  {x});
    case 1: return node(one_of({BP_OP_ADD, BP_OP_SUB, BP_OP_MAX, BP_OP_MIN}), {x, other()});
    case 2:
      return node(one_of({BP_OP_ADD, BP_OP_SUB, BP_OP_MUL, BP_OP_POW}),
                  {x, scalar_like(x, double(random() % 3))});
    case 3: return node(one_of({BP_OP_DIV, BP_OP_REM}), {cast(x, BP_I32), cast(other(), BP_I32)});
    case 4: {
      const Value condition =
          node(one_of({BP_OP_LESS, BP_OP_LESS_EQUAL, BP_OP_EQUAL}), {x, other()});
      return where(random() % 2 == 0 ? condition : node(BP_OP_NOT, {condition}), other(), x);
    }
    case 5: std::ranges::shuffle(shape, random); return reshape(x, shape);
    case 6:
      std::iota(shape.begin(), shape.end(), 0);
      std::ranges::shuffle(shape, random);
      return transpose(x, shape);
    case 7: return broadcast(x, other().shape());
    case 8: {
      Shape starts = Shape::filled(rank, 0), strides = Shape::filled(rank, 1);
      starts[axis] = shape[axis] - 1;
      strides[axis] = -1;
      shape[axis] -= std::int64_t(random() % 2);
      return slice(x, starts, shape, strides);
    }
    case 9: return concatenate({x, other()}, axis);
    case 10:
      return gather(x,
                    random() % 2 == 0
                        ? constant({2}, BP_I64)
                        : program.graph.add(BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, {shape[axis]}}}),
                    axis);
    case 11:
      return node(one_of({BP_OP_REDUCE_SUM, BP_OP_REDUCE_MAX, BP_OP_REDUCE_MIN}), {cast(x, BP_I32)},
                  {{BP_ATTR_AXES, {axis}}});
    default: return matmul(x, other(), random() % 2 == 0, random() % 2 == 0);
  }
}

TEST_F(Passes, KeepTheValueOfRandomPrograms) {
  for (unsigned seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    random.seed(seed);
    std::vector<Value> pool{constant({2, 3, 3}),
                            constant({3, 1}),
                            constant({3}, BP_I64),
                            constant({}),
                            program.graph.fill({BP_F32, {2, 1, 3}}, 1),
                            input({2, 3, 3}),
                            input({1, 3})};
    Value latest = pool[random() % pool.size()];
    for (int step = 0; step < 12; ++step) {
      // The largest operand stays small enough for float32 to be exact.
      failure_of([&] {
        const Value made = random_step(latest, pool);
        if (made.type().count() == 0) return;
        const Value bounded = minimum(maximum(made, scalar_like(made, -9)), scalar_like(made, 9));
        pool.push_back(latest = step % 3 == 2 ? cast(cast(bounded, BP_I32), made.element()) : made);
      });
    }
    simplified(latest);
  }
}

TEST_F(Passes, FoldWeightsAndBatchNormsButNotAConvolutionThatIsAlsoReadAsItIs) {
  const auto stored = [&](const std::string& name, const onnx::Extents& shape, float least) {
    Floats values(product(shape));
    for (float& value : values) value = least + static_cast<float>(random() % 8) / 4;
    return onnx::weight(onnx::floats(name, shape, values));
  };
  const auto folded_types = [&](const onnx::Names& summed) {
    using onnx::step;
    const nn::Network network = nn::parse_network(onnx::model(
        onnx::input("x", {1, 2, 3, 3}) + stored("w0", {2, 2, 2, 2}, -1) + stored("a", {2}, -1) +
        stored("b", {2}, -1) + stored("v", {2}, 1) + step("Transpose", {"w0"}, {"w"}) +
        step("Identity", {"a"}, {"m"}) + step("Conv", {"x", "w", "b"}, {"c"}) +
        step("BatchNormalization", {"c", "a", "b", "m", "v"}, {"n"}) + step("Sum", summed, {"y"}) +
        onnx::output("y")));
    const nn::Network folded = nn::fold_weights(network);
    inputs = {random_tensor({BP_F32, {1, 2, 3, 3}})};
    Program before = nn::lower(network, {inputs[0].type()}),
            after = nn::lower(folded, {inputs[0].type()});
    EXPECT_THAT(run(after), ::testing::Pointwise(::testing::DoubleNear(1e-5), run(before)));
    std::string types;
    for (const nn::Node& kept : folded.body.nodes) types += kept.type + " ";
    return concat(types, folded.weights.size());
  };
  EXPECT_EQ(folded_types({"n"}), "Conv Sum 2");
  EXPECT_EQ(folded_types({"n", "c"}), "Conv BatchNormalization Sum 4");
}

}  // namespace
}  // namespace backplane::testing
