// Writes small ONNX files, valid or not. It names onnx.proto's fields by number on purpose, so that
// it shares no mistake with the reader.
#pragma once

#include <backplane/nn.hpp>
#include <string>
#include <vector>

namespace backplane::testing::onnx {

using Bytes = std::string;
using Names = std::vector<std::string>;
using Extents = std::vector<std::int64_t>;

enum DataType { f32 = 1, i32 = 6, i64 = 7, text = 8, boolean = 9, f16 = 10, f64 = 11, u16 = 4 };

Bytes field(std::uint32_t number, std::string_view bytes);
Bytes field(std::uint32_t number, std::int64_t value);

template <class T>
Bytes raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

/// A TensorProto's fields, without its elements.
Bytes tensor_head(const std::string& name, int type, const Extents& shape);
Bytes floats(const std::string& name, const Extents& shape, const std::vector<float>& values);
Bytes integers(const std::string& name, const Extents& shape, const Extents& values);
Bytes external(const std::string& name, const Extents& shape, const std::string& location,
               const std::string& offset = "0");

/// These are fields of a node.
Bytes attribute(const std::string& name, std::int64_t value);
Bytes attribute_list(const std::string& name, const Extents& values);
Bytes attribute_real(const std::string& name, float value);
Bytes attribute_text(const std::string& name, const std::string& value);
Bytes attribute_graph(const std::string& name, const Bytes& graph);
Bytes attribute_reference(const std::string& name, const std::string& parameter);
Bytes domain(const std::string& name);

/// A NodeProto.
Bytes node_message(const std::string& type, const Names& inputs, const Names& outputs,
                   const Bytes& more = {});

/// These are fields of a graph. An extent of -1 is named "n".
Bytes input(const std::string& name, const Extents& shape, int type = f32);
Bytes output(const std::string& name);
inline Bytes weight(const Bytes& tensor) { return field(5, tensor); }
inline Bytes step(const std::string& type, const Names& inputs, const Names& outputs,
                  const Bytes& more = {}) {
  return field(1, node_message(type, inputs, outputs, more));
}

/// A field of a model: a function of the domain "local".
Bytes function(const std::string& name, const Names& inputs, const Names& outputs,
               const std::vector<Bytes>& nodes, const Bytes& more = {});

Bytes model(const Bytes& graph, int opset = 18, const Bytes& more = {});

}  // namespace backplane::testing::onnx
