#include "train/cut.hpp"

#include <map>
#include <set>

#include "ir/text.hpp"
#include "onnx/fields.hpp"
#include "onnx/lowering.hpp"
#include "onnx/metadata.hpp"
#include "onnx/reader.hpp"
#include "onnx/schema.hpp"
#include "onnx/writer.hpp"

namespace backplane::train {
namespace {

namespace proto = nn::proto;

/// The names that a node reads, with those that its branches do.
void collect_reads(std::string_view node, std::vector<std::string_view>& names) {
  for (const auto name : proto::all_bytes(node, proto::node::input)) names.push_back(name);
  for (const auto attribute : proto::all_bytes(node, proto::node::attribute)) {
    const std::string_view branch = proto::find_bytes(attribute, proto::attribute::g);
    for (const auto inner : proto::all_bytes(branch, proto::graph::node)) {
      collect_reads(inner, names);
    }
    for (const auto output : proto::all_bytes(branch, proto::graph::output)) {
      names.push_back(proto::find_bytes(output, proto::value_info::name));
    }
  }
}

/// The main graph's nodes, by the names of their outputs.
class Producers {
 public:
  explicit Producers(const nn::Network& network) : network_(network) {
    for (const auto node : proto::all_bytes(network.graph_fields, proto::graph::node)) {
      for (const auto output : proto::all_bytes(node, proto::node::output)) {
        if (!output.empty()) nodes_[output] = node;
      }
    }
  }

  bool makes(std::string_view name) const { return nodes_.contains(name); }

  /// The tensor, and all that it is computed from.
  std::set<std::string_view> ancestry(std::string_view tensor) const {
    std::set<std::string_view> found;
    for (std::vector<std::string_view> waiting{tensor}; !waiting.empty();) {
      const std::string_view name = waiting.back();
      waiting.pop_back();
      if (name.empty() || !found.insert(name).second) continue;
      if (makes(name)) collect_reads(nodes_.at(name), waiting);
    }
    return found;
  }

  /// Goes back from the first output, along what depends on the inputs, to the first product.
  std::string_view last_layers_input() const {
    std::string_view name = network_.outputs[0].name;
    for (std::size_t step = 0; step < nodes_.size() && makes(name); ++step) {
      const std::string_view node = nodes_.at(name);
      const auto inputs = proto::all_bytes(node, proto::node::input);
      const auto data = std::ranges::find_if(inputs, [this](auto input) { return varies(input); });
      if (data == inputs.end()) break;
      name = *data;
      const std::string_view type = proto::find_bytes(node, proto::node::op_type);
      if (type == "Gemm" || type == "MatMul" || type == "Conv") return name;
    }
    fail(BP_INVALID_ARGUMENT, "no Gemm, MatMul or Conv leads to the model's output ",
         nn::quote(network_.outputs[0].name), "; name the tensor to cut at");
  }

 private:
  bool varies(std::string_view tensor) const {
    const std::set<std::string_view> sources = ancestry(tensor);
    return std::ranges::any_of(network_.inputs,
                               [&](const Port& input) { return sources.contains(input.name); });
  }

  const nn::Network& network_;
  std::map<std::string_view, std::string_view> nodes_;
};

std::string output_field(const Port& port) {
  std::string field;
  proto::append(field, proto::graph::output, nn::write_port(port));
  return field;
}

/// The type of the model's first output, if each free axis 0 is `batch` and each other one
/// `extent`.
TensorType output_type(const nn::Network& network, std::int64_t batch, std::int64_t extent) {
  std::vector<TensorType> types;
  for (const Port& port : network.inputs) {
    if (!port.shape) fail(BP_UNSUPPORTED, "the input ", nn::quote(port.name), " has no shape");
    Shape shape = *port.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == 0 ? batch : extent;
    }
    types.push_back({port.element, shape});
  }
  return nn::lower(network, types).outputs[0].type();
}

/// Lowers the model for two sets of made-up extents, and sees which of the output's differ.
Port inferred_output(const nn::Network& network) {
  // Those of pictures, of short texts and of sounds.
  constexpr std::int64_t likely[] = {224, 32, 16000};
  std::optional<Error> first_failure;
  for (const std::int64_t extent : likely) {
    try {
      const TensorType one = output_type(network, 2, extent);
      const Shape other = output_type(network, 3, 2 * extent).shape;
      Port port{network.outputs[0].name, one.element, one.shape, {}};
      port.symbols.resize(one.rank());
      for (std::size_t axis = 0; axis < one.rank(); ++axis) {
        if (axis >= other.size() || one.shape[axis] != other[axis]) (*port.shape)[axis] = -1;
      }
      return port;
    } catch (const Error& error) {
      if (!first_failure) first_failure = error;
    }
  }
  fail(BP_UNSUPPORTED, "cannot tell the shape of ", nn::quote(network.outputs[0].name), ": ",
       first_failure->what());
}

}  // namespace

Trunk::Trunk(const nn::Network& network, std::string_view tensor) {
  const Producers producers(network);
  end_ = tensor.empty() ? producers.last_layers_input() : tensor;
  if (!producers.makes(end_) && std::ranges::count(network.inputs, end_, &Port::name) == 0) {
    fail(BP_INVALID_ARGUMENT, "the model computes no tensor ", nn::quote(end_),
         "; `backplane inspect MODEL --nodes` lists them");
  }
  std::set<std::string_view> kept = producers.ancestry(end_);
  const auto is_kept = [&](std::string_view name) { return kept.contains(name); };
  std::set<std::string_view> stored;
  for (const nn::Weight& weight : network.weights) {
    if (!weight.is_initializer) continue;
    stored.insert(weight.name);
    if (is_kept(weight.name)) file_.weights.push_back(weight);
  }
  for (const proto::RawField& field : proto::fields_of(network.graph_fields)) {
    bool keeps = field.tag != proto::graph::output && field.tag != proto::graph::initializer;
    if (field.tag == proto::graph::node) {
      const auto outputs = proto::all_bytes(field.payload, proto::node::output);
      keeps = std::ranges::any_of(outputs, is_kept);
      if (keeps) names_.insert(names_.end(), outputs.begin(), outputs.end());
    } else if (field.tag == proto::graph::input || field.tag == proto::graph::value_info) {
      const std::string_view name = proto::find_bytes(field.payload, proto::value_info::name);
      keeps = is_kept(name) && !(field.tag == proto::graph::input && stored.contains(name));
    }
    if (keeps) file_.graph_fields += field.whole;
  }
  names_.insert(names_.end(), kept.begin(), kept.end());

  // The labels were the old output's. Before version 4, a weight had to be listed as an input.
  file_.model_fields = nn::with_metadata(network.model_fields, "labels", std::nullopt);
  if (proto::find_integer(file_.model_fields, proto::model::ir_version) < 4) {
    protozero::pbf_writer(file_.model_fields).add_int64(proto::model::ir_version, 4);
  }
  file_.fields_have_external_data = network.fields_have_external_data;
  file_.custom = network.custom;
}

Port Trunk::end_port() const { return inferred_output(completed(output_field({end_, 0, {}, {}}))); }

nn::Network Trunk::completed(std::string_view graph_fields) const {
  nn::Network whole = file_;
  whole.graph_fields += graph_fields;
  return nn::parse_network(nn::write_network(whole), whole.custom);
}

nn::Network cut(const nn::Network& network, std::string_view tensor) {
  const Trunk trunk(network, tensor);
  Port end{trunk.end(), 0, {}, {}};
  try {
    end = trunk.end_port();
  } catch (const Error& error) {
    // A session needs no declared type, and can run what has no fixed one.
    if (error.status() != BP_UNSUPPORTED) throw;
  }
  return trunk.completed(output_field(end));
}

}  // namespace backplane::train
