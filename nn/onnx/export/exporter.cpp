#include "onnx/export/exporter.hpp"

#include <algorithm>
#include <cstring>

#include "onnx/export/operators.hpp"

namespace backplane::nn {
namespace {

using Traces = std::array<const TracedGraph*, probe_batches.size()>;

template <class T>
bool same_bytes(Span<const T> a, Span<const T> b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0);
}

/// Whether two nodes differ in nothing but extents and positions.
bool are_alike(NodeView a, NodeView b) {
  if (a.op() != b.op() || !same_bytes(a.inputs(), b.inputs()) ||
      !same_bytes(a.outputs(), b.outputs()) || a.output_type().rank() != b.output_type().rank()) {
    return false;
  }
  for (std::uint32_t i = 0; i < a.attribute_count(); ++i) {
    const bp_attribute& first = a.attribute(i);
    const bp_attribute& second = b.attribute(i);
    if (first.key == BP_ATTR_SHAPE || first.key == BP_ATTR_STARTS) continue;
    if (first.is_real != second.is_real ||
        !(first.is_real != 0 ? same_bytes(a.reals(first), b.reals(second))
                             : same_bytes(a.ints(first), b.ints(second)))) {
      return false;
    }
  }
  return true;
}

class Exporter {
 public:
  using Names = OnnxBuilder::Names;

  Exporter(const Traces& traces, const ExportTarget& target)
      : first_(*traces[0]), file_(target), batch_source_(target.input) {
    for (std::size_t i = 0; i < traces.size(); ++i) {
      data_[i] = traces[i]->graph.data();
      if (traces[i]->output != first_.output || view(i).node_count() != view(0).node_count()) {
        throw BatchIsFixed();
      }
      for (const NodeView node : view(i)) {
        if (!are_alike(node, view(0).node(node.index()))) throw BatchIsFixed();
      }
    }
    names_.resize(view(0).tensor_count());
  }

  std::string write(std::size_t input_count, Span<const NamedTensor> weights) {
    const std::vector<bool> needed = needed_tensors();
    const TensorIds inputs = view(0).inputs();
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const std::uint32_t id = inputs[input_count + i];
      names_[id] = file_.unique(weights[i].name);
      if (needed[id]) file_.initializer(names_[id], weights[i].tensor);
    }
    for (std::size_t i = 0; i < input_count; ++i) {
      names_[inputs[i]] = file_.unique(input_count == 1 ? "input" : concat("input_", i));
      file_.input(names_[inputs[i]], port_type(inputs[i]));
    }
    if (!batch_source_.empty()) names_[inputs[0]] = batch_source_;
    const std::string output = file_.unique("output");
    batch_source_ = names_[inputs[0]];
    for (const NodeView node : view(0)) {
      if (needed[node.outputs()[0]]) write_node(node);
    }
    file_.node("Identity", {names_[first_.output]}, {output}, {});
    file_.output(output, port_type(first_.output));
    return file_.finish();
  }

 private:
  GraphView view(std::size_t trace) const { return GraphView(data_[trace]); }

  const LayerMark* mark_of(NodeView node) const {
    const auto found = first_.marks.find(node.outputs()[0]);
    return found == first_.marks.end() ? nullptr : &found->second;
  }

  TensorIds inputs_of(NodeView node) const {
    const LayerMark* mark = mark_of(node);
    return mark != nullptr ? TensorIds(mark->inputs) : node.inputs();
  }

  /// A node is needed if its first output is.
  std::vector<bool> needed_tensors() const {
    std::vector<bool> needed(view(0).tensor_count());
    needed[first_.output] = true;
    for (std::uint32_t index = view(0).node_count(); index-- > 0;) {
      const NodeView node = view(0).node(index);
      if (std::ranges::none_of(node.outputs(), [&](std::uint32_t id) { return needed[id]; })) {
        continue;
      }
      needed[node.outputs()[0]] = true;
      for (const std::uint32_t id : inputs_of(node)) needed[id] = true;
    }
    return needed;
  }

  TensorType port_type(std::uint32_t id) const {
    TensorType type = view(0).type(id);
    const Shape other = view(1).type(id).shape;
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] == other[axis]) continue;
      const bool is_batch = type.shape[axis] == probe_batches[0] && other[axis] == probe_batches[1];
      type.shape[axis] = is_batch ? OnnxBuilder::batch : OnnxBuilder::unknown;
    }
    return type;
  }

  std::string write_layer(const LayerMark& mark, const Names& inputs) {
    if (mark.kind == LayerMark::Kind::dropout) {
      if (file_.opset() < 12) {
        return file_.add("Dropout", {inputs[0]}, {{"ratio", static_cast<float>(mark.share)}});
      }
      return file_.add("Dropout", {inputs[0], file_.scalar(BP_F32, mark.share)});
    }
    return file_.add("BatchNormalization", inputs,
                     {{"epsilon", static_cast<float>(mark.epsilon)},
                      {"momentum", static_cast<float>(1 - mark.share)}});
  }

  void write_node(NodeView node) {
    Names inputs;
    for (const std::uint32_t id : inputs_of(node)) inputs.push_back(names_[id]);
    const LayerMark* mark = mark_of(node);
    const std::uint32_t index = node.index();
    const Names outputs =
        mark != nullptr
            ? Names{write_layer(*mark, inputs)}
            : write_operator(
                  {file_, {node, view(1).node(index), view(2).node(index)}, inputs, batch_source_});
    for (std::size_t i = 0; i < outputs.size(); ++i) names_[node.outputs()[i]] = outputs[i];
  }

  const TracedGraph& first_;
  std::array<bp_graph, probe_batches.size()> data_{};
  OnnxBuilder file_;
  Names names_;  ///< By tensor.
  std::string batch_source_;
};

TracedGraph trace_probe(const Tracer& trace, std::int64_t batch) {
  try {
    return trace(batch);
  } catch (const Error& error) {
    if (error.status() != BP_INVALID_ARGUMENT) throw;
    throw BatchIsFixed();
  }
}

}  // namespace

std::string export_onnx(const Tracer& trace, std::size_t input_count,
                        Span<const NamedTensor> weights, const ExportTarget& target) {
  try {
    const TracedGraph first = trace_probe(trace, probe_batches[0]);
    const TracedGraph second = trace_probe(trace, probe_batches[1]);
    const TracedGraph third = trace_probe(trace, probe_batches[2]);
    return Exporter({&first, &second, &third}, target).write(input_count, weights);
  } catch (const BatchIsFixed&) {
    const TracedGraph only = trace(0);
    return Exporter({&only, &only, &only}, target).write(input_count, weights);
  }
}

}  // namespace backplane::nn
