#include "train/imported.hpp"

#include <algorithm>

#include "ir/text.hpp"
#include "onnx/lowering.hpp"
#include "onnx/node_context.hpp"
#include "onnx/operators/random.hpp"
#include "onnx/tensor_proto.hpp"
#include "onnx/writer.hpp"
#include "passes/simplify.hpp"
#include "session/request.hpp"
#include "train/kinks.hpp"
#include "train/roles.hpp"

namespace backplane::train {
namespace {

[[noreturn]] void refuse_unclear(const std::vector<Weight>& weights) {
  constexpr std::size_t max_listed = 40;
  std::string names;
  for (std::size_t i = 0; i < std::min(weights.size(), max_listed); ++i) {
    names += concat(i > 0 ? ", " : "", nn::quote(weights[i].name), ' ', weights[i].shape);
  }
  if (weights.size() > max_listed) names += concat(" and ", weights.size() - max_listed, " more");
  fail(BP_INVALID_ARGUMENT,
       "the model does not say whether these are parameters or constants: ", names,
       ". Name each in `trained` (--train) to learn it, or in `frozen` (--freeze) to keep ",
       "it; * stands for any text");
}

nn::Tensor converted(const nn::Tensor& tensor, bp_element element) {
  if (tensor.element() == element) return tensor;
  nn::Tensor result({element, tensor.shape()});
  for (std::int64_t i = 0; i < tensor.count(); ++i) result.set(i, tensor.real(i));
  return result;
}

std::size_t find_output(const nn::Network& network, std::string_view name) {
  std::string names;
  for (std::size_t index = 0; index < network.outputs.size(); ++index) {
    if (name.empty() || network.outputs[index].name == name) return index;
    names += concat(index > 0 ? ", " : "", network.outputs[index].name);
  }
  fail(BP_INVALID_ARGUMENT, "the model has no output '", name, "'; it has: ", names);
}

void check_input(const Port& port, const TensorType& given) {
  if (!nn::fits(given, port)) {
    fail(BP_INVALID_ARGUMENT, "the model's input '", port.name, "' is ", declared_type(port),
         ", but the batch has ", given);
  }
}

/// A step adds checks of its own, so the report is made only after the passes.
nn::Program simplify_with_checks(const nn::Program& program) {
  const bp_graph data = program.graph.data();
  const std::vector<bool> needed = nn::needed_tensors(GraphView(data), program.outputs);
  std::vector<Value> outputs = program.outputs;
  std::vector<nn::Check> checks;
  for (const nn::Check& check : program.checks) {
    if (check.result && !needed[check.result.id()]) continue;
    outputs.push_back(check.values);
    checks.push_back({check.requirement, {}, {}});
  }
  nn::Program simpler = nn::simplify(program, outputs);
  for (std::size_t i = 0; i < checks.size(); ++i) {
    checks[i].values = simpler.outputs[program.outputs.size() + i];
  }
  simpler.outputs.resize(program.outputs.size());
  simpler.checks = std::move(checks);
  return simpler;
}

class ImportedNetwork final : public Definition {
 public:
  ImportedNetwork(TrainableNetwork trainable, std::string_view output, const WeightChoices& choices)
      : file_(std::move(trainable.network)), network_(file_) {
    const std::size_t chosen = find_output(file_, output);
    network_.outputs = {file_.outputs[chosen]};
    network_.body.outputs = {file_.body.outputs[chosen]};
    for (const Port& input : file_.inputs) input_names_.push_back(input.name);

    has_float16_ = std::ranges::any_of(
        file_.weights, [](const nn::Weight& weight) { return weight.tensor.element() == BP_F16; });
    choose_weights(trainable.origins, choices);
  }

  nn::Tensor initial_value(std::size_t weight, std::uint64_t /*seed*/) const override {
    return network_.weights[positions_[weight]].tensor;
  }

  Forward trace(Span<const TensorType> inputs, Mode mode) override {
    for (std::size_t i = 0; i < inputs.size(); ++i) check_input(network_.inputs[i], inputs[i]);
    Tracing tracing;
    nn::LoweringOptions options{.variables = positions_};
    options.intercept = [&](nn::NodeContext& context) {
      const std::string& type = context.node().type;
      if (type == nn::random_key_step) {
        context.set_output(0, tracing.key(context.graph()));
        return true;
      }
      if (mode != Mode::training) return false;
      if (type == "Dropout") return lower_dropout(context, tracing);
      if (type == "BatchNormalization") return lower_batch_norm(context, tracing);
      return lower_with_kinks(context);
    };
    nn::Program lowered = lower_naming_axes(inputs, options);
    tracing.key(lowered.graph);
    for (const auto& [index, value] : tracing.statistics) lowered.outputs.push_back(value);

    Forward forward{simplify_with_checks(lowered), {}, {}};
    auto output = forward.program.outputs.begin();
    forward.output = *output;
    for (const auto& [index, value] : tracing.statistics) forward.statistics[index] = *++output;
    return forward;
  }

  std::string to_onnx(const std::vector<nn::Tensor>& values) override {
    nn::Network trained = file_;
    for (std::size_t index = 0; index < values.size(); ++index) {
      nn::Tensor& tensor = trained.weights[positions_[index]].tensor;
      tensor = converted(values[index], tensor.element());
    }
    return nn::write_network(trained);
  }

  nn::CustomOperators custom_operators() const override { return file_.custom; }

 private:
  struct Tracing {
    /// Added on first use, which is after the weights.
    Value key(Graph& graph) { return key_input ? key_input : key_input = graph.input(key_type()); }

    Value key_input;
    std::int64_t dropouts = 0;
    std::map<std::size_t, Value> statistics;
  };

  nn::Program lower_naming_axes(Span<const TensorType> inputs,
                                const nn::LoweringOptions& options) const try {
    return nn::lower(network_, inputs, options);
  } catch (const Error& error) {
    nn::NamedAxes axes;
    for (std::size_t i = 0; i < inputs.size(); ++i) axes.add(network_.inputs[i], inputs[i].shape);
    axes.blame(error);
    throw;
  }

  void choose_weights(const Origins& origins, const WeightChoices& choices) {
    const std::vector<Finding> findings = find_roles(network_, origins);
    std::vector<Weight> candidates;
    std::vector<Weight> unclear;
    for (std::uint32_t position = 0; position < findings.size(); ++position) {
      const auto [role, is_literal] = findings[position];
      if (role == Role::none) continue;
      const nn::Weight& stored = file_.weights[position];
      Weight& weight =
          candidates.emplace_back(Weight{.name = stored.name,
                                         .shape = stored.tensor.shape(),
                                         .is_statistic = role == Role::statistic,
                                         .alias = origins.by_name.at(stored.name).parameter_name,
                                         .may_change_role = is_literal || role == Role::constant});
      const bool is_chosen = choices.trained.match(weight, role == Role::constant);
      weight.frozen = choices.frozen.match(weight) || (role == Role::constant && !is_chosen);
      if (role == Role::unclear && !weight.frozen && !is_chosen) unclear.push_back(weight);
      if (weight.frozen && is_literal) continue;
      indices_[stored.id] = weights_.size();
      weights_.push_back(weight);
      positions_.push_back(position);
      if (stored.tensor.element() != BP_F32) keep_as_float32(network_.weights[position]);
    }
    choices.frozen.require_among(candidates);
    choices.trained.require_among(candidates);
    if (!unclear.empty()) refuse_unclear(unclear);
  }

  /// Small updates would vanish in a narrower type, so the nodes read a cast of a float32 weight.
  void keep_as_float32(nn::Weight& weight) {
    nn::Node cast{weight.name, "Cast", 13, {network_.value_count++}, {weight.id}, {}, {}};
    cast.attributes.push_back({"to", {nn::element_to_onnx(weight.tensor.element())}});
    weight.id = cast.inputs[0];
    weight.tensor = converted(weight.tensor, BP_F32);
    network_.body.nodes.insert(network_.body.nodes.begin(), std::move(cast));
  }

  static bool lower_dropout(const nn::NodeContext& context, Tracing& tracing) {
    const Value x = context.input();
    const double ratio =
        context.has_input(1) ? context.known_scalar(1).real(0) : context.real("ratio", 0.5);
    const Value key = tracing.key(context.graph());
    const std::int64_t stream = tracing.dropouts++;
    context.set_output(0, dropout(x, ratio, key, stream));
    if (context.wants_output(1)) {
      const Value kept = dropout(context.graph().fill(x.type(), 1), ratio, key, stream);
      context.set_output(1, cast(kept, BP_BOOL));
    }
    return true;
  }

  /// One whose statistics are frozen, or are not weights, stays as in inference.
  bool lower_batch_norm(const nn::NodeContext& context, Tracing& tracing) const {
    if (context.input_count() != 5) return false;
    const auto mean = indices_.find(context.node().inputs[3]);
    const auto variance = indices_.find(context.node().inputs[4]);
    if (mean == indices_.end() || variance == indices_.end() || weights_[mean->second].frozen) {
      return false;
    }
    const auto stored = [&](std::size_t index) {
      return context.program().input(input_names_.size() + index);
    };
    BatchNorm norm{context.input(1), context.input(2), stored(mean->second),
                   stored(variance->second), context.real("epsilon", 1e-5)};
    // ONNX's momentum is the share that the old statistics keep.
    context.set_output(
        0, batch_norm_training(context.input(), norm, 1 - context.real("momentum", 0.9)));
    tracing.statistics[mean->second] = norm.mean;
    tracing.statistics[variance->second] = norm.variance;
    return true;
  }

  nn::Network file_;     ///< What is written back.
  nn::Network network_;  ///< What is lowered: it has one output, and float32 weights.
  std::vector<std::uint32_t> positions_;  ///< Of each weight, among the network's.
  std::map<nn::ValueId, std::size_t>
      indices_;  ///< Of the weight that the nodes read as that value.
};

}  // namespace

std::unique_ptr<Definition> import_network(const nn::Network& network, std::string_view output,
                                           const WeightChoices& choices) {
  return std::make_unique<ImportedNetwork>(rewrite_for_training(network), output, choices);
}

}  // namespace backplane::train
