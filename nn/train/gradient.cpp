#include "train/gradient.hpp"

#include <algorithm>
#include <backplane/abi/graph_storage.hpp>
#include <set>

#include "train/gradient_patterns.hpp"
#include "train/gradient_rules.hpp"
#include "train/gradient_sum.hpp"

namespace backplane::train {
namespace {

Rule rule_for(NodeView node) {
  for (const auto family : {elementwise_rule, movement_rule, reduction_rule, network_rule}) {
    if (const Rule rule = family(node)) return rule;
  }
  return nullptr;
}

bool is_differentiated_by_parts(NodeView node) {
  return node.op() == BP_OP_RECURRENT || bp_op_class_of(node.op()) == BP_CLASS_TRAINING;
}

bool any_marked(TensorIds tensors, const std::vector<bool>& marks) {
  return std::any_of(tensors.begin(), tensors.end(), [&](std::uint32_t id) { return marks[id]; });
}

/// Marks the float tensors that change when a source does.
std::vector<bool> varying_tensors(GraphView graph, Values sources) {
  std::vector<bool> varies(graph.tensor_count());
  for (const Value source : sources) varies[source.id()] = true;
  for (const NodeView node : graph) {
    if (!any_marked(node.inputs(), varies)) continue;
    for (const std::uint32_t id : node.outputs()) {
      if (is_float(graph.type(id).element)) varies[id] = true;
    }
  }
  return varies;
}

/// The nodes between the sources and the result, last first. Each has a rule.
std::vector<NodeView> backward_path(GraphView graph, std::uint32_t result,
                                    const std::vector<bool>& varies) {
  std::vector<bool> reached(graph.tensor_count());
  reached[result] = true;
  std::vector<NodeView> path;
  std::set<bp_op> without_rule;
  for (std::uint32_t index = graph.node_count(); index-- > 0;) {
    const NodeView node = graph.node(index);
    if (!any_marked(node.outputs(), reached) || !any_marked(node.inputs(), varies)) continue;
    if (rule_for(node) == nullptr && !is_differentiated_by_parts(node))
      without_rule.insert(node.op());
    for (const std::uint32_t id : node.inputs()) reached[id] = reached[id] || varies[id];
    path.push_back(node);
  }
  if (without_rule.empty()) return path;
  std::string names;
  for (const bp_op op : without_rule) {
    names += concat(names.empty() ? "" : ", ", bp_op_name(op),
                    op == BP_OP_SCATTER_ELEMENTS ? " (unless it replaces or adds)" : "");
  }
  fail(BP_UNSUPPORTED, "there is no gradient for these operators: ", names,
       "; freeze the weights that come before them, or use other operators");
}

/// The gradients that one step gives, and the tensors that they belong to.
std::pair<Gradients, TensorIds> differentiate(GraphView graph, Backward step,
                                              const std::vector<bool>& varies) {
  const NodeView node = step.node;
  // Only a window's maximum gets a gradient, so the RELU's rule can be applied to the maxima,
  // which are far fewer than its own results.
  if (const auto relu = pooled_relu(graph, node); relu && varies[relu->inputs()[0]]) {
    step.dy = rule_for(*relu)({*relu, {step.y}, step.y, step.dy})[0];
    return {rule_for(node)(step), relu->inputs()};
  }
  // The next two are single operators in PyTorch, with a gradient of 0 where the chain rule
  // through their parts would give NaN.
  if (const auto softmax = guarded_softmax(graph, node); softmax && varies[softmax->inputs()[0]]) {
    return {{softmax_gradient(step.y, step.dy, softmax->integer(BP_ATTR_AXIS))}, softmax->inputs()};
  }
  Gradients parts = rule_for(node)(step);
  if (is_root_of_norm(graph, node)) {
    const Value is_zero = equal(step.x[0], scalar_like(step.x[0], 0));
    parts[0] = except_where(is_zero, parts[0]);
  }
  return {parts, node.inputs()};
}

/// Differentiates a composite's expansion. `seeds` has one for each output, or no value.
Gradients through_expansion(NodeView node, std::vector<Value> inputs, Values seeds) {
  std::vector<Value> sources;
  for (Value& input : inputs) {
    if (!is_float(input.element())) continue;
    // A tensor of its own, in case one input is, or follows from, another.
    input = backplane::node(BP_OP_RESHAPE, {input}, {{BP_ATTR_SHAPE, input.shape()}});
    sources.push_back(input);
  }
  const std::vector<Value> outputs = expand(node.op(), inputs, settings_of(node));
  std::vector<Value> results;
  std::vector<Value> flat_seeds;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!seeds[i]) continue;
    results.push_back(reshape(outputs[i], {outputs[i].type().count()}));
    flat_seeds.push_back(reshape(seeds[i], results.back().shape()));
  }
  if (results.empty()) return {};
  return add_gradients(concatenate(results, 0), concatenate(flat_seeds, 0), sources);
}

void require_float(Value value, const char* role) {
  if (!is_float(value.element())) {
    fail(BP_INVALID_ARGUMENT, "only floats have gradients, but ", role, " is ", value.type());
  }
}

}  // namespace

Gradients outputs_of(Value first, std::size_t count) {
  Gradients outputs;
  for (std::uint32_t i = 0; i < count; ++i) outputs.push_back(first.sibling(i));
  return outputs;
}

Value filled(bp_builder graph, const TensorType& type, double value) {
  return detail::add_node(
      graph, BP_OP_FILL, {},
      {{BP_ATTR_ELEMENT, type.element}, {BP_ATTR_SHAPE, type.shape}, {BP_ATTR_VALUE, value}});
}

Value zeros_like(Value x) { return filled(x.graph(), x.type(), 0); }

Value positions(bp_builder graph, const Shape& shape, std::int64_t axis) {
  return detail::add_node(graph, BP_OP_IOTA, {}, {{BP_ATTR_SHAPE, shape}, {BP_ATTR_AXIS, axis}});
}

Value only_where(Value condition, Value x) { return where(condition, x, scalar_like(x, 0)); }

Value except_where(Value condition, Value x) { return where(condition, scalar_like(x, 0), x); }

Value sum_to(Value x, const Shape& shape) {
  const Shape from = x.shape();
  const std::size_t added = from.size() - shape.size();
  Shape axes;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    const std::int64_t wanted = axis < added ? 1 : shape[axis - added];
    if (from[axis] != wanted) axes.push_back(static_cast<std::int64_t>(axis));
  }
  return reshape(axes.empty() ? x : sum(x, axes), shape);
}

std::vector<Value> add_gradients(Value result, Value seed, Values sources) {
  const bp_builder builder = result.graph();
  require_float(result, "the result");
  for (const Value source : sources) {
    detail::id_in(builder, source);
    require_float(source, "a source");
  }
  const GraphStorage storage =
      GraphStorage::copy_of(detail::get_sized<bp_graph>(bp_builder_view, builder));
  const bp_graph forward = storage.data();
  const GraphView graph(forward);
  const std::vector<bool> varies = varying_tensors(graph, sources);
  const std::vector<NodeView> path = backward_path(graph, result.id(), varies);

  std::vector<GradientSum> sums(graph.tensor_count());
  const auto gradient_of = [&](std::uint32_t id) { return sums[id].total(graph.type(id)); };
  sums[result.id()].add(seed ? seed : filled(builder, result.type(), 1));
  for (const NodeView node : path) {
    const std::uint32_t output = node.outputs()[0];
    if (graph.type(output).count() == 0) continue;
    std::vector<Value> seeds;
    for (const std::uint32_t id : node.outputs()) seeds.push_back(gradient_of(id));
    Backward step{node, {}, Value(builder, output), seeds[0]};
    for (const std::uint32_t id : node.inputs()) step.x.emplace_back(builder, id);
    // A rule takes the gradient of the first output alone.
    const bool expands = rule_for(node) == nullptr || std::any_of(seeds.begin() + 1, seeds.end(),
                                                                  [](Value v) { return bool(v); });
    if (!step.dy && !expands) continue;
    if (node.op() == BP_OP_SLICE && sums[node.inputs()[0]].add_slice(node, step.dy)) continue;
    const auto [parts, receivers] =
        expands ? std::pair(through_expansion(node, step.x, seeds), node.inputs())
                : differentiate(graph, step, varies);
    for (std::size_t position = 0; position < parts.size(); ++position) {
      const std::uint32_t id = receivers[position];
      if (parts[position] && varies[id]) sums[id].add(parts[position]);
    }
  }

  std::vector<Value> gradients;
  for (const Value source : sources) {
    const Value gradient = gradient_of(source.id());
    gradients.push_back(gradient ? gradient : zeros_like(source));
  }
  return gradients;
}

std::vector<Value> add_gradients(Value result, Values sources) {
  return add_gradients(result, Value(), sources);
}

}  // namespace backplane::train
