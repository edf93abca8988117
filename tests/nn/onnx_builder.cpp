#include "nn/onnx_builder.hpp"

namespace backplane::testing::onnx {
namespace {

Bytes varint(std::uint64_t value) {
  Bytes bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

template <class Range>
Bytes repeated(std::uint32_t number, const Range& values) {
  Bytes bytes;
  for (const auto& value : values) bytes += field(number, value);
  return bytes;
}

Bytes named_attribute(const std::string& name, const Bytes& value) {
  return field(5, field(1, name) + value);
}

}  // namespace

Bytes field(std::uint32_t number, std::string_view bytes) {
  return varint(number * 8 + 2) + varint(bytes.size()) + Bytes(bytes);
}

Bytes field(std::uint32_t number, std::int64_t value) {
  return varint(std::uint64_t{number} * 8) + varint(static_cast<std::uint64_t>(value));
}

Bytes tensor_head(const std::string& name, int type, const Extents& shape) {
  return repeated(1, shape) + field(2, type) + field(8, name);
}

Bytes floats(const std::string& name, const Extents& shape, const std::vector<float>& values) {
  return tensor_head(name, f32, shape) + field(9, raw(values));
}

Bytes integers(const std::string& name, const Extents& shape, const Extents& values) {
  return tensor_head(name, i64, shape) + repeated(7, values);
}

Bytes external(const std::string& name, const Extents& shape, const std::string& location,
               const std::string& offset) {
  return tensor_head(name, f32, shape) + field(14, 1) +
         field(13, field(1, "location") + field(2, location)) +
         field(13, field(1, "offset") + field(2, offset));
}

Bytes attribute(const std::string& name, std::int64_t value) {
  return named_attribute(name, field(3, value));
}
Bytes attribute_list(const std::string& name, const Extents& values) {
  return named_attribute(name, repeated(8, values));
}
Bytes attribute_real(const std::string& name, float value) {
  return named_attribute(name, varint(2 * 8 + 5) + raw(std::vector{value}));
}
Bytes attribute_text(const std::string& name, const std::string& value) {
  return named_attribute(name, field(4, value));
}
Bytes attribute_graph(const std::string& name, const Bytes& graph) {
  return named_attribute(name, field(6, graph));
}
Bytes attribute_reference(const std::string& name, const std::string& parameter) {
  return named_attribute(name, field(21, parameter));
}
Bytes domain(const std::string& name) { return field(7, name); }

Bytes node_message(const std::string& type, const Names& inputs, const Names& outputs,
                   const Bytes& more) {
  return repeated(1, inputs) + repeated(2, outputs) + field(4, type) + more;
}

Bytes input(const std::string& name, const Extents& shape, int type) {
  Bytes dims;
  for (const std::int64_t extent : shape)
    dims += field(1, extent < 0 ? field(2, "n") : field(1, extent));
  return field(11, field(1, name) + field(2, field(1, field(1, type) + field(2, dims))));
}

Bytes output(const std::string& name) { return field(12, field(1, name)); }

Bytes function(const std::string& name, const Names& inputs, const Names& outputs,
               const std::vector<Bytes>& nodes, const Bytes& more) {
  return field(25, field(1, name) + field(10, "local") + repeated(4, inputs) +
                       repeated(5, outputs) + repeated(7, nodes) + more);
}

Bytes model(const Bytes& graph, int opset, const Bytes& more) {
  return field(1, 10) + field(7, graph) + field(8, field(2, opset)) + more;
}

}  // namespace backplane::testing::onnx
