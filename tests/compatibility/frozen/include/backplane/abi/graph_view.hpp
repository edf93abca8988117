#pragma once

#include <backplane/abi/graph.h>

#include <backplane/abi/tensor_type.hpp>

namespace backplane {

/// Indices of tensors in a graph.
using TensorIds = Span<const std::uint32_t>;

/// Reads one node. It is valid as long as the bp_graph is.
class NodeView {
 public:
  NodeView(const bp_graph& graph, std::uint32_t index)
      : graph_(&graph), node_(&BP_ITEM(bp_node, graph.nodes, index)), index_(index) {}
  NodeView(const bp_graph&&, std::uint32_t) = delete;

  std::uint32_t index() const { return index_; }
  bp_op op() const { return node_->op; }
  TensorIds inputs() const { return items<std::uint32_t>(graph_->operands, node_->inputs); }
  TensorIds outputs() const { return items<std::uint32_t>(graph_->operands, node_->outputs); }
  TensorType input_type(std::size_t position) const { return type(inputs()[position]); }
  TensorType output_type(std::size_t position = 0) const { return type(outputs()[position]); }

  /// Each of these throws if the node has no such attribute.
  Ints ints(bp_attr key) const { return ints(find(key, false)); }
  std::int64_t integer(bp_attr key) const { return ints(key)[0]; }
  bool flag(bp_attr key) const { return integer(key) != 0; }
  double real(bp_attr key) const { return reals(find(key, true))[0]; }

  /// For going through all the attributes.
  std::uint32_t attribute_count() const { return node_->attributes.count; }
  const bp_attribute& attribute(std::uint32_t position) const {
    return BP_ITEM(bp_attribute, graph_->attributes, node_->attributes.first + position);
  }
  Ints ints(const bp_attribute& of) const {
    return items<std::int64_t>(graph_->integers, of.values);
  }
  Span<const double> reals(const bp_attribute& of) const {
    return items<double>(graph_->reals, of.values);
  }

 private:
  template <class T>
  static Span<const T> items(const bp_array& array, bp_range range) {
    return Span<const T>(static_cast<const T*>(array.data) + range.first, range.count);
  }
  TensorType type(std::uint32_t tensor) const {
    return TensorType::from(BP_ITEM(bp_tensor, graph_->tensors, tensor).type);
  }
  const bp_attribute& find(bp_attr key, bool is_real) const {
    const bp_attribute* found = bp_find_attribute(graph_, node_, key);
    if (found == nullptr || (found->is_real != 0) != is_real) {
      fail(BP_INVALID_ARGUMENT, "operator ", op(), " has no ", is_real ? "real" : "integer",
           " attribute ", key);
    }
    return *found;
  }

  const bp_graph* graph_;
  const bp_node* node_;
  std::uint32_t index_;
};

/// Reads a bp_graph, which must outlive it. Iterating gives the nodes in order.
class GraphView {
 public:
  explicit GraphView(const bp_graph& graph) : graph_(&graph) {}
  explicit GraphView(const bp_graph&&) = delete;

  const bp_graph& raw() const { return *graph_; }
  bp_precision precision() const { return graph_->precision; }

  std::uint32_t tensor_count() const { return graph_->tensors.count; }
  const bp_tensor& tensor(std::uint32_t id) const {
    return BP_ITEM(bp_tensor, graph_->tensors, id);
  }
  TensorType type(std::uint32_t id) const { return TensorType::from(tensor(id).type); }

  TensorIds inputs() const { return ids(graph_->inputs); }
  TensorIds constants() const { return ids(graph_->constants); }
  std::uint32_t output_count() const { return graph_->outputs.count; }
  const bp_output& output(std::uint32_t position) const {
    return BP_ITEM(bp_output, graph_->outputs, position);
  }

  std::uint32_t node_count() const { return graph_->nodes.count; }
  NodeView node(std::uint32_t index) const { return {*graph_, index}; }

  struct Iterator {
    const bp_graph* graph;
    std::uint32_t index;

    NodeView operator*() const { return {*graph, index}; }
    void operator++() { ++index; }
    bool operator!=(const Iterator& other) const { return index != other.index; }
  };
  Iterator begin() const { return {graph_, 0}; }
  Iterator end() const { return {graph_, node_count()}; }

 private:
  static TensorIds ids(const bp_array& array) {
    return {static_cast<const std::uint32_t*>(array.data), std::size_t{array.count}};
  }

  const bp_graph* graph_;
};

}  // namespace backplane
