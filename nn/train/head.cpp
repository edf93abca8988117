#include "train/head.hpp"

#include "ir/text.hpp"
#include "onnx/fields.hpp"
#include "onnx/metadata.hpp"
#include "onnx/port_reader.hpp"
#include "onnx/schema.hpp"
#include "onnx/writer.hpp"
#include "train/cut.hpp"
#include "train/provenance.hpp"
#include "train/traced.hpp"

namespace backplane::train {
namespace {

namespace proto = nn::proto;

/// A head as part of an ONNX graph.
struct Head {
  std::string fields;  ///< Its nodes, and its initializers with their roles.
  Port output;
};

/// `extent` stands in for the features' free extents, other than the batch.
Head write_head(bp_network head, const Port& features, std::int64_t extent, std::uint64_t seed,
                const nn::ExportTarget& target) {
  TensorType type{features.element, *features.shape};
  for (std::size_t axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] < 0) type.shape[axis] = axis == 0 ? 2 : extent;
  }
  const bp_tensor_type example = type.to_c();
  head.inputs = &example;
  head.input_count = 1;
  TracedNetwork traced(head, {NamePatterns({}), NamePatterns({})});
  std::vector<nn::Tensor> values;
  while (values.size() < traced.weights().size()) {
    values.push_back(traced.initial_value(values.size(), seed));
  }

  const std::string file = traced.to_onnx(values, target);
  Head written;
  for (const auto& field : proto::fields_of(proto::find_bytes(file, proto::model::graph))) {
    if (field.tag == proto::graph::node) {
      written.fields += field.whole;
    } else if (field.tag == proto::graph::initializer) {
      const std::string name(proto::find_bytes(field.payload, proto::tensor::name));
      written.fields += field.whole;
      proto::append(written.fields, proto::graph::value_info,
                    declare_parameter(name, nn::parse_tensor(field.payload).shape()));
    } else if (field.tag == proto::graph::output) {
      nn::Unsupported none;
      written.output = nn::read_port(field.payload, none);
    }
  }
  return written;
}

}  // namespace

nn::Network replace_head(const nn::Network& network, std::string_view tensor,
                         const bp_network& head, std::uint64_t seed) {
  const Trunk trunk(network, tensor);
  const Port features = trunk.end_port();
  const nn::ExportTarget target{.opset = nn::opsets_of(network.model_fields)["ai.onnx"],
                                .prefix = "head.",
                                .input = trunk.end(),
                                .taken = trunk.names()};
  Head written = write_head(head, features, 16, seed, target);
  const Shape& shape = *features.shape;
  if (shape.size() > 1 && std::ranges::min(Ints(shape).subspan(1)) < 0) {
    const Head other = write_head(head, features, 24, seed, target);
    if (other.fields != written.fields) {
      fail(BP_INVALID_ARGUMENT, "the head depends on an extent of ", nn::quote(trunk.end()), ", ",
           declared_type(features), ", that is not fixed; start it with a mean over that axis");
    }
    for (std::size_t axis = 0; axis < written.output.shape->size(); ++axis) {
      std::int64_t& extent = (*written.output.shape)[axis];
      if (extent != (*other.output.shape)[axis]) extent = -1;
    }
  }
  proto::append(written.fields, proto::graph::output, nn::write_port(written.output));
  try {
    return trunk.completed(written.fields);
  } catch (const Error& error) {
    fail(BP_UNSUPPORTED, "the head cannot be written at the model's opset, ", target.opset, ": ",
         error.what());
  }
}

}  // namespace backplane::train
