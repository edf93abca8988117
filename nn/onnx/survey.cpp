#include "onnx/survey.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "ir/text.hpp"
#include "onnx/metadata.hpp"
#include "onnx/port_reader.hpp"
#include "onnx/reader.hpp"
#include "onnx/schema.hpp"

namespace backplane::nn {
namespace {

using Json = nlohmann::ordered_json;

Json port_as_json(std::string_view message) {
  Unsupported lacking;
  const Port port = read_port(message, lacking);
  const std::string own = element_name(port.element);
  const std::string element = lacking.types.empty() ? own : *lacking.types.begin();
  std::string type = declared_type(port);
  type.replace(type.find(own), own.size(), element);
  Json shape;
  if (port.shape) shape = Json::array();
  for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
    const std::int64_t extent = (*port.shape)[axis];
    const std::string& symbol = port.symbols[axis];
    shape.push_back(extent >= 0 ? Json(extent) : symbol.empty() ? Json() : Json(symbol));
  }
  return {{"name", port.name}, {"type", type}, {"element", element}, {"shape", shape}};
}

std::string qualified_type(std::string_view node) {
  const std::string_view domain = proto::find_bytes(node, proto::node::domain);
  const bool is_standard = domain.empty() || domain == "ai.onnx";
  return concat(is_standard ? "" : concat(domain, '.'),
                proto::find_bytes(node, proto::node::op_type));
}

/// Counts the operators and the stored tensors of a graph and its branches.
struct Census {
  /// Takes a TensorProto, with its elements or without.
  void add_tensor(std::string_view fields) {
    double count = 1;
    proto::for_each_field(fields, [&](proto::Field& field) {
      if (field.number() != proto::tensor::dims) return;
      field.integers([&](std::int64_t extent) { count *= static_cast<double>(extent); });
    });
    const std::int64_t data_type = proto::find_integer(fields, proto::tensor::data_type);
    // The numbers that Backplane lacks are mostly of 8 bits.
    const std::size_t size =
        std::max<std::size_t>(bp_element_size(element_from_onnx(data_type)), 1);
    const int narrow = narrow_bits(data_type);
    const double own = count * (narrow != 0 ? narrow / 8.0 : static_cast<double>(size));
    if (!(count >= 0 && bytes + own < 0x1p53)) {
      fail(BP_BAD_FILE, "it is damaged: the tensor ",
           quote(proto::find_bytes(fields, proto::tensor::name)), " has an impossible shape");
    }
    ++tensors;
    elements += count;
    bytes += own;
  }

  void add_node(std::string_view node, int depth) {
    constexpr int max_depth = 64;
    if (depth > max_depth) fail(BP_BAD_FILE, "its branches nest more than ", max_depth, " deep");
    ++operators[qualified_type(node)];
    for (const std::string_view attribute : proto::all_bytes(node, proto::node::attribute)) {
      for (const auto tensor : proto::all_bytes(attribute, proto::attribute::t)) add_tensor(tensor);
      add_graph(proto::find_bytes(attribute, proto::attribute::g), depth + 1);
    }
  }

  void add_graph(std::string_view graph, int depth) {
    for (const auto tensor : proto::all_bytes(graph, proto::graph::initializer)) add_tensor(tensor);
    for (const auto node : proto::all_bytes(graph, proto::graph::node)) add_node(node, depth);
  }

  std::map<std::string, std::uint64_t> operators;
  std::uint64_t tensors = 0;
  double elements = 0;
  double bytes = 0;
};

Json survey_of(const Source& source) {
  const auto [model, graph] = split_model(source);
  Census census;
  census.add_graph(graph.other_fields, 0);
  for (const auto function : proto::all_bytes(model, proto::model::functions)) {
    for (const auto node : proto::all_bytes(function, proto::function::node)) {
      census.add_node(node, 0);
    }
  }
  std::set<std::string, std::less<>> initialized;
  for (const Extent message : graph.payloads) {
    const std::string fields = split_message(source, message, proto::tensor::raw_data).other_fields;
    census.add_tensor(fields);
    initialized.emplace(proto::find_bytes(fields, proto::tensor::name));
  }

  Json result{{"ir_version", proto::find_integer(model, proto::model::ir_version)},
              {"opsets", opsets_of(model)}};
  bp_model_property property = BP_MODEL_PRODUCER;
  for (const char* name : {"producer", "producer_version", "domain", "version", "description",
                           "graph_name", "graph_description"}) {
    result[name] = property_of(model, graph.other_fields, property++);
  }
  result["metadata"] = metadata_of(model);
  for (const char* list : {"inputs", "outputs", "nodes"}) result[list] = Json::array();
  for (const auto input : proto::all_bytes(graph.other_fields, proto::graph::input)) {
    if (initialized.contains(proto::find_bytes(input, proto::value_info::name))) continue;
    result["inputs"].push_back(port_as_json(input));
  }
  for (const auto output : proto::all_bytes(graph.other_fields, proto::graph::output)) {
    result["outputs"].push_back(port_as_json(output));
  }
  for (const auto node : proto::all_bytes(graph.other_fields, proto::graph::node)) {
    result["nodes"].push_back({{"operator", qualified_type(node)},
                               {"outputs", proto::all_bytes(node, proto::node::output)}});
  }
  result["operators"] = census.operators;
  result["weights"] = {{"tensors", census.tensors},
                       {"elements", static_cast<std::uint64_t>(census.elements)},
                       {"bytes", static_cast<std::uint64_t>(census.bytes)}};
  return result;
}

}  // namespace

std::string survey(const std::string& path) try {
  return survey_of(Source::open(path)).dump(-1, ' ', false, Json::error_handler_t::replace);
} catch (const Error& error) {
  fail(error.status(), "cannot read the model ", quote(path), ": ", error.what());
}

}  // namespace backplane::nn
