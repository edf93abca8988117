#pragma once

#include <backplane/abi/graph_view.hpp>
#include <vector>

namespace backplane {

/// The arrays behind a bp_graph. It checks nothing: hosts build graphs with backplane::Graph.
struct GraphStorage {
  bp_precision precision = BP_PRECISION_F32;
  std::vector<bp_tensor> tensors;
  std::vector<bp_node> nodes;
  std::vector<bp_attribute> attributes;
  std::vector<std::uint32_t> operands;
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  std::vector<std::uint32_t> inputs;
  std::vector<std::uint32_t> constants;
  std::vector<bp_output> outputs;

  /// Keeps a graph past the call that lent it.
  static GraphStorage copy_of(const bp_graph& graph) {
    return {graph.precision,
            copied<bp_tensor>(graph.tensors),
            copied<bp_node>(graph.nodes),
            copied<bp_attribute>(graph.attributes),
            copied<std::uint32_t>(graph.operands),
            copied<std::int64_t>(graph.integers),
            copied<double>(graph.reals),
            copied<std::uint32_t>(graph.inputs),
            copied<std::uint32_t>(graph.constants),
            copied<bp_output>(graph.outputs)};
  }

  /// Valid until the storage changes.
  bp_graph data() const {
    return {sizeof(bp_graph),  precision,        array(tensors),  array(nodes),
            array(attributes), array(operands),  array(integers), array(reals),
            array(inputs),     array(constants), array(outputs)};
  }

  std::uint32_t add_input(const TensorType& type) {
    inputs.push_back(add_tensor(type, BP_NONE, BP_NONE));
    return inputs.back();
  }
  std::uint32_t add_constant(const TensorType& type) {
    constants.push_back(add_tensor(type, BP_NONE, size(constants)));
    return constants.back();
  }

  /// Gives the first output; any others follow it.
  std::uint32_t add_node(bp_op op, TensorIds reads, Span<const TensorType> makes) {
    const bp_range read = append(operands, reads);
    const bp_range made{size(operands), size(makes)};
    for (const TensorType& type : makes) operands.push_back(add_tensor(type, size(nodes), BP_NONE));
    nodes.push_back({op, read, made, {size(attributes), 0}});
    return operands[made.first];
  }
  /// These give the latest node an attribute.
  void set_ints(bp_attr key, Ints values) { add_attribute({key, 0, append(integers, values)}); }
  void set_real(bp_attr key, double value) {
    add_attribute({key, 1, append(reals, Span<const double>{value})});
  }

 private:
  template <class Range>
  static std::uint32_t size(const Range& items) {
    return static_cast<std::uint32_t>(items.size());
  }
  template <class T>
  static bp_array array(const std::vector<T>& items) {
    return {items.data(), size(items), sizeof(T)};
  }
  template <class T>
  static std::vector<T> copied(const bp_array& from) {
    std::vector<T> copies(from.count);
    for (std::uint32_t i = 0; i < from.count; ++i) copies[i] = BP_ITEM(T, from, i);
    return copies;
  }
  template <class T>
  static bp_range append(std::vector<T>& items, Span<const T> more) {
    const bp_range range{size(items), size(more)};
    for (const T& item : more) items.push_back(item);
    return range;
  }
  std::uint32_t add_tensor(const TensorType& type, std::uint32_t producer, std::uint32_t constant) {
    tensors.push_back({type.to_c(), producer, constant});
    return size(tensors) - 1;
  }
  void add_attribute(const bp_attribute& attribute) {
    attributes.push_back(attribute);
    ++nodes.back().attributes.count;
  }
};

}  // namespace backplane
