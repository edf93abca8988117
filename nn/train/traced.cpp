#include "train/traced.hpp"

#include <backplane/kit/philox.hpp>
#include <boost/crc.hpp>
#include <cmath>
#include <numbers>

#include "api/objects.hpp"
#include "ir/checks.hpp"
#include "ir/text.hpp"

namespace backplane::train {
namespace {

/// No dropout has this stream.
constexpr std::uint32_t initializer_stream = UINT32_MAX;

/// Gives the trace a handle for as long as this lives.
class OpenTrace {
 public:
  explicit OpenTrace(Trace& trace) : shared_(std::make_shared<TraceObject::Shared>()) {
    shared_->trace = &trace;
    handle_.reset(nn::publish(0, std::make_unique<TraceObject>(TraceObject{shared_})));
  }
  ~OpenTrace() {
    const std::lock_guard lock(shared_->mutex);
    shared_->trace = nullptr;
  }

  bp_trace handle() const { return handle_.handle(); }

 private:
  std::shared_ptr<TraceObject::Shared> shared_;
  Handle handle_;
};

double draw(bp_initializer kind, const kit::RandomBlock& block, std::int64_t lane) {
  if (kind == BP_INIT_UNIFORM) return 2.0 * block.values[lane] - 1;
  // Box and Muller's transform turns each pair of uniform values into a pair of normal ones.
  const double radius = std::sqrt(-2 * std::log(1.0 - block.values[lane & 2]));
  const double angle = 2 * std::numbers::pi * block.values[lane | 1];
  return radius * (lane % 2 == 0 ? std::cos(angle) : std::sin(angle));
}

}  // namespace

TracedNetwork::TracedNetwork(const bp_network& network, const WeightChoices& choices)
    : network_(network) {
  if (network.forward == nullptr || network.input_count == 0) {
    fail(BP_INVALID_ARGUMENT, "a network needs a forward function and one or more inputs");
  }
  for (const bp_tensor_type& type :
       nn::required_array(network.inputs, network.input_count, "inputs")) {
    examples_.push_back(TensorType::from(type));
  }
  network_.inputs = nullptr;
  input_names_.resize(examples_.size());
  const Trace first(*this, examples_, Mode::inference);
  has_all_weights_ = true;
  has_float16_ = first.has_float16();
  choices.frozen.require_among(weights_);
  choices.trained.require_among(weights_);
  for (Weight& weight : weights_) weight.frozen = choices.frozen.match(weight);
}

TracedNetwork::~TracedNetwork() {
  if (*owns_user_ && network_.release != nullptr) network_.release(network_.user);
}

nn::Tensor TracedNetwork::initial_value(std::size_t weight, std::uint64_t seed) const {
  const auto [kind, scale] = initializers_[weight];
  const nn::Tensor tensor(weights_[weight].type());
  const Span<float> values(reinterpret_cast<float*>(tensor.data()),
                           static_cast<std::size_t>(tensor.count()));
  if (kind == BP_INIT_CONSTANT) {
    std::fill(values.begin(), values.end(), static_cast<float>(scale));
    return tensor;
  }
  boost::crc_32_type name;
  name.process_bytes(weights_[weight].name.data(), weights_[weight].name.size());
  kit::RandomBlock block{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % 4 == 0) {
      block = kit::random_block(seed, name.checksum(), initializer_stream,
                                static_cast<std::uint32_t>(i / 4));
    }
    values[i] = static_cast<float>(scale * draw(kind, block, static_cast<std::int64_t>(i % 4)));
  }
  return tensor;
}

Forward TracedNetwork::trace(Span<const TensorType> inputs, Mode mode) {
  return Trace(*this, inputs, mode).take_forward();
}

std::string TracedNetwork::to_onnx(const std::vector<nn::Tensor>& values,
                                   const nn::ExportTarget& target) {
  const auto trace_with_batch = [this](std::int64_t batch) {
    std::vector<TensorType> inputs = examples_;
    for (TensorType& input : inputs) {
      const Shape& first = examples_[0].shape;
      const bool has_batch = input.rank() > 0 && !first.empty() && input.shape[0] == first[0];
      if (has_batch && batch != 0) input.shape[0] = batch;
    }
    return Trace(*this, inputs, Mode::inference).take_for_export();
  };
  std::vector<nn::NamedTensor> named;
  for (std::size_t i = 0; i < values.size(); ++i) named.push_back({weights_[i].name, values[i]});
  return nn::export_onnx(trace_with_batch, examples_.size(), named, target);
}

Trace::Trace(TracedNetwork& network, Span<const TensorType> inputs, Mode mode)
    : network_(network), mode_(mode) {
  Graph& graph = forward_.program.graph;
  for (const TensorType& type : inputs) graph.input(type);
  for (const Weight& weight : network.weights_) weights_.push_back(graph.input(weight.type()));
  key_ = graph.input(key_type());
  call_host(inputs.size());
}

void Trace::call_host(std::size_t input_count) {
  const Graph& graph = forward_.program.graph;
  std::vector<std::uint32_t> inputs;
  for (std::size_t i = 0; i < input_count; ++i) inputs.push_back(forward_.program.input(i).id());
  std::uint32_t output = BP_NONE;
  {
    const OpenTrace open(*this);
    const bp_network& host = network_.network_;
    const std::string earlier_error = bp_last_error();
    bp_set_last_error("the network's forward function failed");
    check(host.forward(host.user, open.handle(), graph.handle(), inputs.data(),
                       detail::count_of(inputs), &output));
    bp_set_last_error(earlier_error.c_str());
  }
  const bp_graph data = graph.data();
  if (data.inputs.count != input_count + weights_.size() + 1 || data.constants.count != 0 ||
      data.outputs.count != 0) {
    fail(BP_INVALID_ARGUMENT, "a network may add no inputs, constants or outputs to its graph; ",
         "a frozen weight can serve as a constant");
  }
  if (output >= data.tensors.count) fail(BP_INVALID_ARGUMENT, "the network gave no output");
  forward_.output = value(output);
}

std::size_t Trace::declare(const Weight& weight, Initializer initializer) {
  if (const auto known = network_.indices_.find(weight.name); known != network_.indices_.end()) {
    const Shape& first = network_.weights_[known->second].shape;
    if (first == weight.shape) return known->second;
    fail(BP_INVALID_ARGUMENT, "the weight '", weight.name, "' has the shape ", first,
         ", but is now asked for as ", weight.shape,
         "; check the shapes of the inputs, and give each layer a name of its own");
  }
  if (network_.has_all_weights_) {
    fail(BP_INVALID_ARGUMENT, "the network asks for the weight '", weight.name,
         "', which its first trace did not");
  }
  if (initializer.kind > BP_INIT_NORMAL) core::refuse_unknown(initializer.kind, "initializer");
  if (weight.name.empty() || nn::checked_count(weight.shape) == 0 ||
      !std::isfinite(initializer.scale)) {
    fail(BP_INVALID_ARGUMENT, "the weight '", weight.name, "' of shape ", weight.shape,
         " needs a name, one or more elements, and a finite scale");
  }
  weights_.push_back(forward_.program.graph.input(weight.type()));
  network_.weights_.push_back(weight);
  network_.initializers_.push_back(initializer);
  return network_.indices_[weight.name] = weights_.size() - 1;
}

bool Trace::has_float16() const {
  const bp_graph data = forward_.program.graph.data();
  const GraphView graph(data);
  for (std::uint32_t id = 0; id < graph.tensor_count(); ++id) {
    if (graph.type(id).element == BP_F16) return true;
  }
  return false;
}

Value Trace::weight(const std::string& name, const Shape& shape, Initializer initializer) {
  return weights_[declare({name, shape}, initializer)];
}

Value Trace::dropout(Value x, double ratio) {
  if (mode_ == Mode::training) return train::dropout(x, ratio, key_, dropouts_++);
  check_dropout_ratio(ratio);
  if (ratio == 0) return x;
  // A tensor of its own, to carry the mark.
  const Value y = node(BP_OP_RESHAPE, {x}, {{BP_ATTR_SHAPE, x.shape()}});
  marks_[y.id()] = {nn::LayerMark::Kind::dropout, {x.id()}, ratio, 0};
  return y;
}

Value Trace::batch_norm(const std::string& name, Value x, double momentum, double epsilon) {
  if (x.shape().size() < 2 || !(momentum >= 0 && momentum <= 1) || !(epsilon >= 0)) {
    fail(BP_INVALID_ARGUMENT, "the batch norm '", name, "' of ", x.type(),
         " needs two or more axes, a momentum from 0 to 1, and an epsilon that is not negative");
  }
  const auto part = [&](const char* suffix, bool is_statistic, double start) {
    return declare({concat(name, name.empty() ? "" : ".", suffix), {x.shape()[1]}, is_statistic},
                   {BP_INIT_CONSTANT, start});
  };
  const std::size_t scale = part("weight", false, 1);
  const std::size_t bias = part("bias", false, 0);
  const std::size_t mean = part("running_mean", true, 0);
  const std::size_t variance = part("running_var", true, 1);
  BatchNorm norm{weights_[scale], weights_[bias], weights_[mean], weights_[variance], epsilon};

  if (mode_ == Mode::inference || network_.weights_[mean].frozen) {
    const Value y = batch_norm_inference(x, norm);
    marks_[y.id()] = {nn::LayerMark::Kind::batch_norm,
                      {x.id(), norm.scale.id(), norm.bias.id(), norm.mean.id(), norm.variance.id()},
                      momentum,
                      epsilon};
    return y;
  }
  // A layer that is used twice moves its statistics twice.
  Value& new_mean = forward_.statistics.try_emplace(mean, norm.mean).first->second;
  Value& new_variance = forward_.statistics.try_emplace(variance, norm.variance).first->second;
  norm.mean = new_mean;
  norm.variance = new_variance;
  const Value y = batch_norm_training(x, norm, momentum);
  new_mean = norm.mean;
  new_variance = norm.variance;
  return y;
}

std::string Trace::describe(NodeView node) const {
  const auto weight = std::ranges::find(weights_, node.inputs()[0], &Value::id);
  if (weight == weights_.end())
    return concat("the ", bp_op_name(node.op()), " node ", node.index());
  const std::string& name = network_.weights_[std::size_t(weight - weights_.begin())].name;
  return concat("the ", bp_op_name(node.op()), " of the weight ", nn::quote(name));
}

Forward Trace::take_forward() {
  nn::check_nodes(forward_.program, 0, [this](NodeView node) { return describe(node); });
  return std::move(forward_);
}

nn::TracedGraph Trace::take_for_export() {
  return {std::move(forward_.program.graph), forward_.output.id(), std::move(marks_)};
}

}  // namespace backplane::train
