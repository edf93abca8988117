#include "fixture.hpp"

namespace backplane::testing {
namespace {

using namespace layers;

class Export : public TrainingTest {
 protected:
  /// Follows a convolution with `tail`, and checks that the exported model gives what the trainer
  /// does for each batch size. Gives the model's input.
  std::string round_trip(const Layer& tail, std::vector<std::int64_t> batches = {1, 3}) {
    const Trainer trainer(device, sequential({convolution(4, 3, {.padding = 1}), tail}),
                          {BP_F32, {2, 2, 6, 6}}, {.loss = BP_LOSS_MEAN_SQUARED_ERROR});
    const Model model = trainer.model();
    const Session session(device, model);
    for (const std::int64_t batch : batches) {
      const std::vector<float> pixels = noise(batch * 72);
      const Argument input({batch, 2, 6, 6}, pixels);
      const std::vector<Result> results = session.run({input});
      EXPECT_LT(trainer.evaluate({input, results[0]}).loss, 1e-10) << "batch " << batch;
    }
    return declared_type(model.inputs()[0]);
  }
};

Value tokens(Value x) { return reshape(x, {x.shape()[0], 12, 12}); }

Value counting(Value like, int axis) {
  return detail::add_node(like.graph(), BP_OP_IOTA, {},
                          {{BP_ATTR_SHAPE, like.shape()}, {BP_ATTR_AXIS, axis}});
}

TEST_F(Export, KeepsEveryLayerWithADynamicBatch) {
  for (const Layer& tail :
       {sequential({batch_norm(), relu, dropout(0.5), max_pool(3, 2, 1), flatten, linear(5),
                    log_probabilities}),
        sequential({convolution(6, 2, {.stride = 2, .padding = 2, .dilation = 2, .groups = 2}),
                    average_pool(3, 1, 1), gelu}),
        sequential({tokens, layer_norm(), self_attention(3, true), self_attention(2)})}) {
    EXPECT_EQ(round_trip(tail), "float32[batch, 2, 6, 6]");
  }
}

TEST_F(Export, KeepsEveryElementwiseOperatorAndReduction) {
  round_trip([](Value x) {
    const Value unit = sigmoid(x) * 0.9;
    std::vector<Value> parts{cast(node(BP_OP_NOT, {less_than(x, unit)}), BP_F32)};
    for (bp_op op = BP_OP_ABS; op <= BP_OP_GELU_TANH; ++op) {
      parts.push_back(node(op, {op == BP_OP_ACOSH ? unit + 1.0 : unit}));
    }
    for (bp_op op = BP_OP_ADD; op <= BP_OP_LESS_EQUAL; ++op) {
      parts.push_back(cast(node(op, {unit, x * x + 0.25}), BP_F32));
    }
    for (bp_op op = BP_OP_REDUCE_SUM; op <= BP_OP_REDUCE_MIN; ++op) {
      parts.push_back(broadcast(node(op, {unit}, {{BP_ATTR_AXES, {1, 3}}}), x.shape()));
    }
    for (const bp_op op : {BP_OP_CUMSUM, BP_OP_SOFTMAX, BP_OP_LAYER_NORM, BP_OP_RMS_NORM}) {
      parts.push_back(node(op, {x}));
    }
    return concatenate(parts, 1);
  });
}

TEST_F(Export, FollowsTheBatchThroughShapesAndPositions) {
  const std::vector<Layer> tails{
      [](Value x) {
        const std::int64_t batch = x.shape()[0];
        return slice(x, {batch - 1, 1, 5, 0}, {batch, 2, 3, 6}, {-1, 2, -2, 1});
      },
      [](Value x) {
        return node(
            BP_OP_PAD, {x, scalar_like(x, 2)},
            {{BP_ATTR_STARTS, {1, 0, 2, 0}}, {BP_ATTR_SHAPE, {2 * x.shape()[0] + 1, 4, 9, 6}}});
      },
      [](Value x) { return x + cast(counting(x, 0) * counting(x, 2), BP_F32); },
      [](Value x) {
        const Value rows = flatten(x);
        return reshape(matmul(rows, rows, false, true), {x.shape()[0], 1, x.shape()[0]});
      },
      [](Value x) {
        const Value top = node(BP_OP_TOP_K, {x}, {{BP_ATTR_COUNT, 2}}).sibling(1);
        const Setting last(BP_ATTR_AXIS, 3);
        return node(BP_OP_SCATTER_ELEMENTS, {x, top, node(BP_OP_GATHER_ELEMENTS, {x, top}, {last})},
                    {last, {BP_ATTR_COMBINE, BP_COMBINE_MUL}});
      },
      [](const Scope& at, Value x) {
        return node(
            BP_OP_CONV_INPUT_GRAD, {x, at.weight("up", {4, 3, 3, 3}, BP_INIT_NORMAL, 0.1)},
            {{BP_ATTR_SHAPE, {x.shape()[0], 3, 12, 11}}, {BP_ATTR_STRIDES, 2}, {BP_ATTR_PADS, 1}});
      }};
  for (const Layer& tail : tails) EXPECT_EQ(round_trip(tail), "float32[batch, 2, 6, 6]");
}

TEST_F(Export, FixesTheBatchOfANetworkWhoseArithmeticDependsOnIt) {
  const Layer divided = [](Value x) { return x / static_cast<double>(x.shape()[0]); };
  const Layer pair = [](Value x) { return reshape(x, {2, 144}); };
  EXPECT_EQ(round_trip(divided, {2}), "float32[2, 2, 6, 6]");
  EXPECT_EQ(round_trip(pair, {2}), "float32[2, 2, 6, 6]");
}

TEST_F(Export, GivesAModelThatTrainsAsTheNetworkDoes) {
  const Shape shape{4, 1, 5, 5};
  const std::vector<float> pixels = noise(product(shape));
  const std::vector<std::int32_t> labels{0, 1, 2, 1};
  const std::vector<Argument> batch{{shape, pixels}, {{4}, labels}};
  const TrainerOptions options{.optimizer = sgd(0.1), .seed = 3, .frozen = {"0.bias"}};
  const Trainer traced(device,
                       sequential({convolution(4, 3), batch_norm(), relu, dropout(0.25), flatten,
                                   linear(3), log_probabilities}),
                       {BP_F32, shape}, options);
  const Trainer imported(device, traced.model(), options);
  for (int step = 0; step < 3; ++step) EXPECT_NEAR(imported.step(batch), traced.step(batch), 1e-5);
  ASSERT_EQ(imported.weights().size(), traced.weights().size());
  for (const WeightInfo& weight : traced.weights()) {
    EXPECT_THAT(imported.weight(weight.name), AllNear(traced.weight(weight.name))) << weight.name;
  }
  const Trainer again(device, imported.model());
  EXPECT_NEAR(again.evaluate(batch).loss, traced.evaluate(batch).loss, 1e-5);
  EXPECT_THAT(
      [&] {
        again.step({{{4, 25}, pixels}, batch[1]});
      },
      FailsWith("float32[batch, 1, 5, 5]"));
}

}  // namespace
}  // namespace backplane::testing
