#include "onnx/writer.hpp"

#include "onnx/schema.hpp"
#include "onnx/tensor_proto.hpp"

namespace backplane::nn {

void write_tensor(protozero::pbf_writer& message, const Tensor& tensor, const std::string& name,
                  Packing packing) {
  if (packing.data_type == 0) packing = {element_to_onnx(tensor.element()), tensor.shape()};
  for (const std::int64_t extent : packing.shape) message.add_int64(proto::tensor::dims, extent);
  message.add_int64(proto::tensor::data_type, packing.data_type);
  if (!name.empty()) message.add_string(proto::tensor::name, name);
  message.add_bytes(proto::tensor::raw_data, reinterpret_cast<const char*>(tensor.data()),
                    tensor.bytes());
}

std::string write_port(const Port& port) {
  using protozero::pbf_writer;
  std::string shape;
  for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
    std::string dim;
    if ((*port.shape)[axis] >= 0) {
      pbf_writer(dim).add_int64(proto::dimension::dim_value, (*port.shape)[axis]);
    } else if (!port.symbols[axis].empty()) {
      pbf_writer(dim).add_string(proto::dimension::dim_param, port.symbols[axis]);
    }
    pbf_writer(shape).add_message(proto::shape::dim, dim);
  }
  std::string message;
  pbf_writer info(message);
  info.add_string(proto::value_info::name, port.name);
  if (port.element != 0) {
    pbf_writer kind(info, proto::value_info::type);
    pbf_writer tensor(kind, proto::type::tensor_type);
    tensor.add_int32(proto::tensor_type::elem_type, element_to_onnx(port.element));
    if (port.shape) tensor.add_message(proto::tensor_type::shape, shape);
  }
  return message;
}

std::string write_network(const Network& network) {
  if (network.fields_have_external_data) {
    fail(BP_UNSUPPORTED, "cannot write a model whose constants or branches have external data");
  }
  // A message's fields may come in any order, so the initializers simply go last.
  std::string graph = network.graph_fields;
  for (const Weight& weight : network.weights) {
    if (!weight.is_initializer) continue;
    const Tensor& tensor = weight.tensor;
    if (graph.size() + tensor.bytes() + network.model_fields.size() > INT32_MAX - 4096) {
      fail(BP_UNSUPPORTED, "cannot write a model past ONNX's limit of 2 GiB for one file");
    }
    protozero::pbf_writer fields(graph);
    protozero::pbf_writer message(fields, proto::graph::initializer);
    write_tensor(message, tensor, weight.name, weight.packing);
  }
  std::string model = network.model_fields;
  protozero::pbf_writer(model).add_message(proto::model::graph, graph);
  return model;
}

}  // namespace backplane::nn
