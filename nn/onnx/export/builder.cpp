#include "onnx/export/builder.hpp"

#include <protozero/pbf_writer.hpp>

#include "onnx/schema.hpp"
#include "onnx/writer.hpp"

namespace backplane::nn {
namespace {

using protozero::pbf_writer;

constexpr int exported_ir_version = 9;

int write_value(pbf_writer& attribute, std::int64_t value) {
  attribute.add_int64(proto::attribute::i, value);
  return proto::attribute_type::integer;
}

int write_value(pbf_writer& attribute, float value) {
  attribute.add_float(proto::attribute::f, value);
  return proto::attribute_type::real;
}

int write_value(pbf_writer& attribute, const std::string& value) {
  attribute.add_string(proto::attribute::s, value);
  return proto::attribute_type::text;
}

int write_value(pbf_writer& attribute, const Shape& values) {
  for (const std::int64_t value : values) attribute.add_int64(proto::attribute::ints, value);
  return proto::attribute_type::integers;
}

int write_value(pbf_writer& attribute, const Tensor& value) {
  pbf_writer tensor(attribute, proto::attribute::t);
  write_tensor(tensor, value);
  return proto::attribute_type::tensor;
}

}  // namespace

std::string OnnxBuilder::unique(std::string wanted) {
  wanted.insert(0, prefix_);
  while (!names_.insert(wanted).second) wanted += '_';
  return wanted;
}

void OnnxBuilder::port(std::uint32_t tag, const std::string& name, const TensorType& type) {
  Port declared{name, type.element, type.shape, {}};
  for (const std::int64_t extent : type.shape) {
    declared.symbols.emplace_back(extent == batch ? "batch" : "");
  }
  pbf_writer(network_.graph_fields).add_message(tag, write_port(declared));
}

void OnnxBuilder::input(const std::string& name, const TensorType& type) {
  port(proto::graph::input, name, type);
}

void OnnxBuilder::output(const std::string& name, const TensorType& type) {
  port(proto::graph::output, name, type);
}

void OnnxBuilder::initializer(const std::string& name, const Tensor& tensor) {
  network_.weights.push_back({name, BP_NONE, tensor, true});
}

void OnnxBuilder::node(const char* type, const Names& inputs, const Names& outputs,
                       const Attributes& attributes) {
  pbf_writer graph(network_.graph_fields);
  pbf_writer message(graph, proto::graph::node);
  for (const std::string& name : inputs) message.add_string(proto::node::input, name);
  for (const std::string& name : outputs) message.add_string(proto::node::output, name);
  message.add_string(proto::node::op_type, type);
  for (const Attribute& given : attributes) {
    pbf_writer attribute(message, proto::node::attribute);
    attribute.add_string(proto::attribute::name, given.name);
    const int kind =
        std::visit([&](const auto& value) { return write_value(attribute, value); }, given.value);
    attribute.add_enum(proto::attribute::type, kind);
  }
}

std::string OnnxBuilder::add(const char* type, const Names& inputs, const Attributes& attributes) {
  std::string name = fresh_name();
  node(type, inputs, {name}, attributes);
  return name;
}

std::string OnnxBuilder::integers(Ints values) {
  return constant(Tensor::of_integers({static_cast<std::int64_t>(values.size())}, values));
}

std::string OnnxBuilder::finish() {
  pbf_writer(network_.graph_fields).add_string(proto::graph::name, "network");
  pbf_writer model(network_.model_fields);
  model.add_int64(proto::model::ir_version, exported_ir_version);
  model.add_string(proto::model::producer_name, "backplane");
  model.add_string(proto::model::producer_version, bp_version());
  pbf_writer(model, proto::model::opset_import).add_int64(proto::opset::version, opset_);
  return write_network(network_);
}

}  // namespace backplane::nn
