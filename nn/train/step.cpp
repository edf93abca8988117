#include "train/step.hpp"

#include <algorithm>
#include <cstddef>

#include "train/gradient.hpp"
#include "train/loss.hpp"

namespace backplane::train {
namespace {

/// Adds inputs and outputs to a graph, and keeps their bindings in the same order.
class StepBuilder {
 public:
  StepBuilder(Definition& network, const StepOptions& options, const DeviceState& state)
      : network_(network), options_(options), state_(state) {
    for (std::size_t index = 0; index < network.weights().size(); ++index) {
      if (network.weights()[index].trainable()) trainable_.push_back(index);
    }
  }

  Step pass(StepKind kind, Span<const TensorType> batch) {
    const Objective objective = add_forward(kind, batch);
    step_.classes = objective.classes;
    const Value report = add_report(objective.loss);
    if (report && kind != StepKind::guarded_step) {
      step_.report = state_.zeros(report.type().bytes());
      output(report, step_.report);
    }
    if (kind != StepKind::guarded_step) {
      output(objective.loss, state_.metrics.at(offsetof(Metrics, loss)));
    }
    if (kind == StepKind::evaluate) {
      if (objective.accuracy) {
        output(objective.accuracy, state_.metrics.at(offsetof(Metrics, accuracy)));
      }
      return finish();
    }
    const std::vector<Value> gradients = add_backward(objective);
    const auto [is_sound, fault] =
        judge_pass(objective.loss, report ? step_.checks.passed(report) : Value(), new_statistics_,
                   gradients, options_.rule.gradient_limit(), state_.is_cpu);
    is_sound_ = is_sound;
    for (std::size_t i = 0; i < statistics_.size(); ++i)
      replace(statistics_[i], new_statistics_[i]);
    if (kind == StepKind::backward) {
      output(fault, state_.metrics.at(offsetof(Metrics, fault)));
      for (std::size_t i = 0; i < gradients.size(); ++i)
        output(gradients[i], state_.gradient(trainable_[i]));
    } else {
      step_.fault = keep_if_unsound(fault);
      if (report) step_.report = keep_if_unsound(report);
      const Value count = add_updates(gradients);
      replace(count, count + 1.0);
      replace(key_, key_ + graph().add(BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, {2}}}));
    }
    return finish();
  }

  Step update() {
    std::vector<Value> gradients;
    for (std::size_t i = 0; i < trainable_.size(); ++i) {
      const TensorType type = network_.weights()[trainable_[i]].type();
      weights_.push_back(input(type, buffers(i).value));
      gradients.push_back(input(type, state_.gradient(trainable_[i])));
    }
    add_updates(gradients);
    return finish();
  }

  Step judge() {
    const Value all = all_gradients();
    const Verdict verdict = judge_pass(scalar_like(all, 0), {}, {}, {all},
                                       options_.rule.gradient_limit(), state_.is_cpu);
    output(verdict.fault, state_.metrics.at(offsetof(Metrics, fault)));
    return finish();
  }

  Step scale() {
    const Value all = all_gradients();
    overwrite(all,
              all * input({BP_F32, {}}, state_.control.at(offsetof(Control, gradient_factor))));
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

  Value all_gradients() {
    const auto count = static_cast<std::int64_t>(state_.gradient_bytes / sizeof(float));
    return input({BP_F32, {count}}, state_.gradients);
  }

  void overwrite(Value input, Value value) {
    const bp_graph data = graph().data();
    const TensorIds inputs = GraphView(data).inputs();
    const auto position = std::ranges::lower_bound(inputs, input.id()) - inputs.begin();
    step_.outputs.push_back(step_.inputs[static_cast<std::size_t>(position)]);
    graph().update(input, value);
  }
  /// Overwrites an input, unless the pass has a fault.
  void replace(Value input, Value value) {
    overwrite(input, is_sound_ ? where(is_sound_, value, input) : value);
  }
  /// A buffer that starts as zeros, and takes the value only if the pass has a fault.
  Buffer keep_if_unsound(Value value) {
    Buffer buffer = state_.zeros(value.type().bytes());
    const Value kept = input(value.type(), buffer);
    overwrite(kept, where(is_sound_, kept, value));
    return buffer;
  }

  Objective add_forward(StepKind kind, Span<const TensorType> batch) {
    const std::size_t input_count = network_.input_names().size();
    Forward forward = network_.trace(batch.first(input_count),
                                     kind == StepKind::evaluate ? Mode::inference : Mode::training);
    program_ = std::move(forward.program);
    for (std::size_t i = 0; i < input_count; ++i) step_.batch_slots.push_back(i);
    step_.inputs.resize(input_count);
    for (const WeightBuffers& weight : state_.weights) step_.inputs.push_back(weight.value);
    key_ = program_.input(step_.inputs.size());
    step_.inputs.push_back(state_.control.at(offsetof(Control, seed)));

    for (const std::size_t index : trainable_) {
      weights_.push_back(program_.input(input_count + index));
    }
    for (const auto& [index, value] : forward.statistics) {
      if (network_.weights()[index].frozen) continue;
      statistics_.push_back(program_.input(input_count + index));
      new_statistics_.push_back(value);
    }

    if (options_.loss == BP_LOSS_OUTPUT) return mean_of_output(forward.output);
    step_.batch_slots.push_back(step_.inputs.size());
    const Value target = input(batch.back(), {});
    if (options_.loss != BP_LOSS_CROSS_ENTROPY) return mean_squared_error(forward.output, target);
    const std::vector<float>& given = options_.class_weights;
    const Value class_weights =
        given.empty() ? Value()
                      : program_.constant(nn::Tensor({BP_F32, {std::ssize(given)}}, given.data()));
    const Objective objective = cross_entropy(forward.output, target, class_weights);
    step_.has_soft_labels = objective.classes == 0;
    if (step_.has_soft_labels) return objective;
    // A negative label is left out of the loss, and so passes.
    nn::add_check(program_, {"label", true, 0, objective.classes - 1, "the cross-entropy loss"},
                  maximum(target, scalar_like(target, 0)));
    return objective;
  }

  std::vector<Value> add_backward(const Objective& objective) {
    if (!options_.scales_loss) return add_gradients(objective.scores, objective.gradient, weights_);
    const Value scale = input({BP_F32, {}}, state_.control.at(offsetof(Control, loss_scale)));
    std::vector<Value> gradients =
        add_gradients(objective.scores, objective.gradient * scale, weights_);
    const Value inverse = 1.0 / scale;
    for (Value& gradient : gradients) gradient = gradient * inverse;
    return gradients;
  }

  /// No value if nothing that the pass computes needs a check.
  Value add_report(Value loss) {
    program_.outputs = new_statistics_;
    program_.outputs.push_back(loss);
    step_.checks = nn::append_checks(program_);
    return step_.checks.empty() ? Value() : program_.outputs.back();
  }

  /// Gives the number of the step.
  Value add_updates(Values unclipped) {
    const std::vector<Value> gradients = options_.rule.clipped(unclipped);
    const Value rate = input({BP_F32, {}}, state_.control.at(offsetof(Control, rate)));
    const Value count = input({BP_F32, {}}, state_.control.at(offsetof(Control, step)));
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      std::vector<Value> state;
      for (const Buffer& buffer : buffers(i).state) {
        state.push_back(input(weights_[i].type(), buffer));
      }
      const Value updated = options_.rule.add_update(weights_[i], gradients[i], state, rate, count);
      replace(weights_[i], updated);
      for (std::uint32_t j = 0; j < state.size(); ++j) replace(state[j], updated.sibling(j + 1));
    }
    return count;
  }

  Step finish() {
    check(bp_builder_set_precision(graph().handle(), options_.precision));
    std::vector<Constant> constants;
    for (const nn::Literal& literal : program_.constants) {
      const nn::Tensor& tensor = literal.tensor;
      constants.push_back(state_.device.constant(tensor.type(), tensor.data(), tensor.bytes()));
    }
    const std::vector<bp_constant> handles(constants.begin(), constants.end());
    try {
      step_.plan = state_.queue.prepare(graph(), handles);
    } catch (const Error& error) {
      if (error.status() != BP_UNSUPPORTED) throw;
      throw Declined(BP_UNSUPPORTED, error.what());
    }
    return std::move(step_);
  }

  Definition& network_;
  const StepOptions& options_;
  const DeviceState& state_;
  std::vector<std::size_t> trainable_;
  std::vector<Value> weights_;  ///< The trainable ones.
  std::vector<Value> statistics_;
  std::vector<Value> new_statistics_;
  Value key_;
  Value is_sound_;  ///< A bool scalar, once the plan has a backward pass.
  nn::Program program_;
  Step step_;
};

}  // namespace

void Step::run(std::vector<ProfileSpan>* spans) const {
  if (spans == nullptr) {
    plan.run(inputs, outputs);
    return;
  }
  const std::uint64_t start =
      spans->empty() ? 0 : spans->back().start_ns + spans->back().duration_ns;
  for (ProfileSpan& span : plan.profile(inputs, outputs)) {
    span.start_ns += start;
    spans->push_back(std::move(span));
  }
}

void Step::verify_report(const Queue& queue) const {
  if (!checks.empty()) checks.raise_if_failed(queue.read<std::int64_t>(report));
}

FaultyPass Step::failure(Fault cause, const Queue& queue, const std::string& when) const {
  if (cause != Fault::check) return describe_fault(cause, when);
  const std::vector<std::int64_t> values = queue.read<std::int64_t>(report);
  try {
    checks.raise_if_failed(values);
  } catch (const Error& error) {
    return {error.status(), concat(error.what(), ' ', when, ", which has changed nothing")};
  }
  return {BP_FAILED, concat("the device refused a batch ", when, " that the host finds sound")};
}

Step prepare_step(StepKind kind, Span<const TensorType> batch, Definition& network,
                  const StepOptions& options, const DeviceState& state) {
  StepBuilder builder(network, options, state);
  if (kind == StepKind::judge) return builder.judge();
  if (kind == StepKind::scale) return builder.scale();
  return kind == StepKind::update ? builder.update() : builder.pass(kind, batch);
}

}  // namespace backplane::train
