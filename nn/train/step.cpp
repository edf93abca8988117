#include "train/step.hpp"

#include <cstddef>

#include "train/gradient.hpp"
#include "train/loss.hpp"

namespace backplane::train {
namespace {

/// Adds inputs and outputs to a graph, and keeps their bindings in the same order.
class StepBuilder {
 public:
  StepBuilder(Definition& network, const Recipe& recipe, const DeviceState& state)
      : network_(network), recipe_(recipe), state_(state) {
    for (std::size_t index = 0; index < network.weights().size(); ++index) {
      if (network.weights()[index].trainable()) trainable_.push_back(index);
    }
  }

  Step pass(Work work, Span<const TensorType> batch) {
    const Objective objective = add_forward(work, batch);
    step_.classes = objective.classes;
    output(objective.loss, state_.metrics.at(offsetof(Metrics, loss)));
    if (work == Work::evaluate) {
      if (objective.accuracy) {
        output(objective.accuracy, state_.metrics.at(offsetof(Metrics, accuracy)));
      }
      return finish();
    }
    const std::vector<Value> gradients =
        add_gradients(objective.scores, objective.gradient, weights_);
    if (work == Work::step) {
      add_updates(gradients);
    } else {
      for (std::size_t i = 0; i < gradients.size(); ++i) output(gradients[i], buffers(i).gradient);
    }
    return finish();
  }

  Step update() {
    std::vector<Value> gradients;
    for (std::size_t i = 0; i < trainable_.size(); ++i) {
      const TensorType type = network_.weights()[trainable_[i]].type();
      weights_.push_back(input(type, buffers(i).value));
      gradients.push_back(input(type, buffers(i).gradient));
    }
    add_updates(gradients);
    return finish();
  }

 private:
  Graph& graph() { return program_.graph; }
  /// Those of the i-th trainable weight.
  const WeightBuffers& buffers(std::size_t i) const { return state_.weights[trainable_[i]]; }

  Value input(const TensorType& type, bp_binding place) {
    step_.inputs.push_back(place);
    return graph().input(type);
  }
  void output(Value value, bp_binding place) {
    step_.outputs.push_back(place);
    graph().output(value);
  }

  Objective add_forward(Work work, Span<const TensorType> batch) {
    const std::size_t input_count = network_.input_names().size();
    Forward forward = network_.trace(batch.first(input_count),
                                     work == Work::evaluate ? Mode::inference : Mode::training);
    program_ = std::move(forward.program);
    for (std::size_t i = 0; i < input_count; ++i) step_.batch_slots.push_back(i);
    step_.inputs.resize(input_count);
    for (const WeightBuffers& weight : state_.weights) step_.inputs.push_back(weight.value);
    step_.inputs.push_back(state_.control.at(offsetof(Control, seed)));

    for (const std::size_t index : trainable_) {
      weights_.push_back(program_.input(input_count + index));
    }
    for (const auto& [index, value] : forward.statistics) {
      if (network_.weights()[index].frozen) continue;
      graph().update(program_.input(input_count + index), value);
      step_.outputs.push_back(state_.weights[index].value);
    }

    if (recipe_.loss == BP_LOSS_OUTPUT) return mean_of_output(forward.output);
    step_.batch_slots.push_back(step_.inputs.size());
    const Value target = input(batch.back(), {});
    return recipe_.loss == BP_LOSS_CROSS_ENTROPY ? cross_entropy(forward.output, target)
                                                 : mean_squared_error(forward.output, target);
  }

  void add_updates(Values gradients) {
    const Value rate = input({BP_F32, {}}, state_.control.at(offsetof(Control, rate)));
    const Value count = input({BP_F32, {}}, state_.control.at(offsetof(Control, step)));
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      step_.outputs.push_back(buffers(i).value);
      std::vector<Value> state;
      for (const Buffer& buffer : buffers(i).state) {
        state.push_back(input(weights_[i].type(), buffer));
        step_.outputs.push_back(buffer);
      }
      recipe_.rule.add_update(graph(), weights_[i], gradients[i], state, rate, count);
    }
  }

  Step finish() {
    check(bp_builder_set_precision(graph().handle(), recipe_.precision));
    std::vector<Constant> constants;
    for (const nn::Literal& literal : program_.constants) {
      const nn::Tensor& tensor = literal.tensor;
      constants.push_back(state_.device.constant(tensor.type(), tensor.data(), tensor.bytes()));
    }
    step_.plan =
        state_.queue.prepare(graph(), std::vector<bp_constant>(constants.begin(), constants.end()));
    return std::move(step_);
  }

  Definition& network_;
  const Recipe& recipe_;
  const DeviceState& state_;
  std::vector<std::size_t> trainable_;
  std::vector<Value> weights_;  ///< The trainable ones.
  nn::Program program_;
  Step step_;
};

}  // namespace

Step prepare_step(Work work, Span<const TensorType> batch, Definition& network,
                  const Recipe& recipe, const DeviceState& state) {
  StepBuilder builder(network, recipe, state);
  return work == Work::update ? builder.update() : builder.pass(work, batch);
}

}  // namespace backplane::train
