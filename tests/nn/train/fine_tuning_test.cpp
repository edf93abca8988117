// tests/bindings/python/test_fine_tuning.py has the comparisons with PyTorch and ONNX Runtime.
#include "fixture.hpp"

namespace backplane::testing {
namespace {

class FineTuning : public TrainingTest {
 protected:
  Model pretrained() const {
    using namespace layers;
    const Layer network = sequential({convolution(6, 3), relu, global_average_pool, linear(10)});
    return Trainer(device, network, type).model().with_metadata("labels", "old");
  }

  TensorType type{BP_F32, {2, 1, 5, 5}};
  std::vector<float> pixels = noise(type.count());
};

TEST_F(FineTuning, ACutEndsBeforeTheLastLayerAndForgetsItsLabels) {
  const Session session(device, cut(pretrained().with_metadata("licence", "mine")));
  EXPECT_EQ(session.run({{type.shape, pixels}})[0].shape(), (Shape{2, 6}));
  EXPECT_EQ(session.metadata(), (Metadata{{"licence", "mine"}}));
  EXPECT_EQ(detail::get_text(bp_model_get_property, session.handle(),
                             bp_model_property{BP_MODEL_GRAPH_NAME}),
            "network");
}

TEST_F(FineTuning, ANewHeadCanBeAllThatLearnsAndCanBeReplacedAgain) {
  const Model tuned =
      replace_head(replace_head(pretrained(), layers::linear(4)), layers::linear(3));
  const Trainer trainer(device, tuned, {.optimizer = adamw(0.1), .frozen = {"*", "!head.*"}});
  std::vector<std::string> learning;
  for (const WeightInfo& weight : trainer.weights()) {
    if (weight.trainable) learning.push_back(concat(weight.name, weight.shape));
  }
  EXPECT_THAT(learning, ::testing::UnorderedElementsAre("head.weight[3, 6]", "head.bias[3]"));

  const std::vector<std::int64_t> labels{2, 2};
  const std::vector<Argument> batch{{type.shape, pixels}, {{2}, labels}};
  const double first = trainer.step(batch);
  EXPECT_LT(trainer.step(batch), first);
  trainer.model().save(directory / "tuned.onnx");
  EXPECT_EQ(Model::load(directory / "tuned.onnx").property(BP_MODEL_PRODUCER), "backplane");
}

}  // namespace
}  // namespace backplane::testing
