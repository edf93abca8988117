#include "onnx/reader.hpp"

#include <protozero/pbf_writer.hpp>

#include "ir/text.hpp"
#include "onnx/custom.hpp"
#include "onnx/graph_reader.hpp"
#include "onnx/operators/random.hpp"
#include "onnx/operators/table.hpp"
#include "onnx/schema.hpp"
#include "onnx/signature.hpp"

namespace backplane::nn {
namespace {

/// Protobuf's own limit, which is why larger models have external data.
constexpr std::uint64_t size_limit = std::uint64_t{1} << 31;

/// Files that are commonly taken for a model.
struct Lookalike {
  std::size_t offset;
  std::string_view magic;
  const char* what;
};

constexpr Lookalike lookalikes[] = {
    {0, "PK\x03\x04", "a zip archive, as PyTorch and Keras save; export the model to ONNX"},
    {0, "\x80\x02", "a Python pickle; export the model to ONNX"},
    {0, "\x89HDF", "an HDF5 file; export the model to ONNX"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it"},
    {0, "GGUF", "a GGUF file; export the model to ONNX"},
    {0, "\x93NUMPY", "a NumPy array, not a model"},
    {0, "\x89PNG", "a picture, not a model"},
    {0, "\xff\xd8\xff", "a picture, not a model"},
    {0, "<", "a web page or XML, not ONNX; download the model's own file"},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
    {4, "ORTM", "in ONNX Runtime's own format; use the .onnx file that it was made from"},
    {6, {"\0\0{\"", 4}, "a safetensors file, which has weights but no graph; export it to ONNX"}};

void refuse_other_formats(const Source& source) {
  if (source.all().size == 0) fail(BP_BAD_FILE, "it is empty");
  refuse_lfs_pointer(source);
  const std::string start = source.start();
  for (const auto& [offset, magic, what] : lookalikes) {
    if (offset < start.size() && start.compare(offset, magic.size(), magic) == 0) {
      fail(BP_BAD_FILE, "it is ", what);
    }
  }
  if (source.all().size >= size_limit) {
    fail(BP_BAD_FILE, "it has ", source.all().size,
         " bytes, past ONNX's limit of 2 GiB; save its weights as external data");
  }
}

void note_unsupported(const Body& body, Unsupported& unsupported) {
  for (const Node& node : body.nodes) {
    const Operator* known = operator_of(node);
    if (known == nullptr || (node.custom && !node.branches.empty())) {
      unsupported.operators.insert(printable(node.type));
    } else if (node.opset > latest_opset) {
      unsupported.operators.insert(
          concat("all of opset ", node.opset, " (the latest known is ", latest_opset, ')'));
    } else if (node.opset < known->since) {
      unsupported.operators.insert(concat(node.type, " of opset ", node.opset));
    }
    const Attribute* target = node.type == "Cast" ? node.attribute("to") : nullptr;
    if (target != nullptr && !target->integers.empty()) unsupported.element(target->integers[0]);
    for (const Body& branch : node.branches) note_unsupported(branch, unsupported);
  }
}

void check_signatures(const Body& body) {
  for (const Node& node : body.nodes) {
    if (!node.custom) check_signature(node, find_operator(node.type)->signature);
    for (const Body& branch : node.branches) check_signatures(branch);
  }
}

Network read_network(const Source& source, ExternalData external, CustomOperators custom) {
  auto [model_fields, graph] = split_model(source);

  Network network;
  Unsupported unsupported;
  network.custom = std::move(custom);
  network.model_fields = std::move(model_fields);
  network.graph_fields = std::move(graph.other_fields);
  std::vector<Initializer> initializers;
  for (const Extent message : graph.payloads) {
    const Initializer& read =
        initializers.emplace_back(read_initializer(source, message, external));
    if (read.tensor) continue;
    // Nothing may read it, but it is written back as it is.
    std::string bytes(message.size, '\0');
    source.read(message, bytes.data());
    protozero::pbf_writer(network.graph_fields).add_message(proto::graph::initializer, bytes);
    network.fields_have_external_data |=
        !proto::find_bytes(bytes, proto::tensor::external_data).empty();
  }
  const std::size_t external_initializers = external.read_count();
  read_graph(network, initializers, external, unsupported);
  network.fields_have_external_data |= external.read_count() > external_initializers;
  note_unsupported(network.body, unsupported);
  unsupported.refuse_any();
  check_signatures(network.body);
  add_random_keys(network.body, network);
  return network;
}

}  // namespace

SplitModel split_model(const Source& source) {
  refuse_other_formats(source);
  SplitMessage model = split_message(source, source.all(), proto::model::graph);
  if (model.payloads.empty()) fail(BP_BAD_FILE, "it is cut short, or not ONNX: it has no graph");
  return {std::move(model.other_fields),
          split_message(source, model.payloads.back(), proto::graph::initializer)};
}

Network load_network(const std::string& path, CustomOperators custom) try {
  return read_network(Source::open(path), ExternalData(path), std::move(custom));
} catch (const Error& error) {
  fail(error.status(), "cannot load the model ", quote(path), ": ", error.what());
}

Network parse_network(std::string_view bytes, CustomOperators custom) try {
  return read_network(Source(bytes), ExternalData(), std::move(custom));
} catch (const Error& error) {
  fail(error.status(), "cannot load the model: ", error.what());
}

}  // namespace backplane::nn
