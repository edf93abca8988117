#include "conformance/problem.hpp"

#include <cstdio>

#include "conformance/reference/evaluate.hpp"

namespace backplane::conformance {
namespace {

using reference::infinity;
using reference::Number;

std::string attributes_of(NodeView node) {
  std::string text;
  for (std::uint32_t i = 0; i < node.attribute_count(); ++i) {
    const bp_attribute& attribute = node.attribute(i);
    text += concat(' ', bp_attr_name(attribute.key), '=');
    if (attribute.is_real != 0) {
      char digits[32];
      std::snprintf(digits, sizeof digits, "%g", node.reals(attribute)[0]);
      text += digits;
    } else {
      const Ints values = node.ints(attribute);
      text += values.size() == 1 ? concat(values[0]) : to_string(values);
    }
  }
  return text;
}

}  // namespace

Tensor Problem::uniform(const TensorType& type, double low, double high) {
  Tensor tensor(type, judged_as);
  for (Number& number : tensor.numbers) {
    if (number.is_integer()) {
      number.whole = reference::wrap(
          random.between(static_cast<std::int64_t>(low), static_cast<std::int64_t>(high)),
          type.element);
    } else {
      number.value = tensor.format->nearest(random.real(low, high));
    }
  }
  return tensor;
}

Tensor Problem::ordinary(const TensorType& type) {
  if (is_float(type.element)) return uniform(type, -1.75, 1.75);
  return type.element == BP_BOOL ? uniform(type, 0, 1) : uniform(type, -9, 9);
}

Tensor Problem::weights(const Shape& shape, std::int64_t fan_in) {
  if (!is_float(element)) return ordinary(shape);
  const double bound = std::sqrt(3 / static_cast<double>(fan_in));
  return uniform({element, shape}, -bound, bound);
}

Tensor Problem::edges(bp_element type) const {
  Tensor tensor({type, {0}}, judged_as);
  std::vector<Number>& numbers = tensor.numbers;
  if (type == BP_BOOL) {
    for (const int byte : {0, 1, 2, 0, 128, 255, 0}) numbers.push_back(Number::integer(byte));
  } else if (const reference::Format* format = tensor.format) {
    for (const double size : {0.0,     1e-20,
                              1e-4,    0.49999997,
                              0.5,     1.0,
                              1.5,     2.0,
                              2.5,     3.0,
                              10.0,    20.0,
                              80.0,    100.0,
                              127.5,   255.5,
                              1e4,     8388609.0,
                              0x1p31,  0x1p63,
                              1e30,    format->largest,
                              infinity}) {
      numbers.push_back(Number::real(format, format->nearest(size)));
      numbers.push_back(Number::real(format, format->nearest(-size)));
    }
    numbers.push_back(Number::real(format, reference::not_a_number));
  } else {
    const std::int64_t highest = INT64_MAX >> (64 - 8 * bp_element_size(type));
    // Past 2^24 and 2^53, a detour through floats loses the last bit.
    for (const std::int64_t size : std::initializer_list<std::int64_t>{
             0, 1, 2, 3, 7, 64, (1LL << 24) + 1, (1LL << 53) + 1, highest - 1, highest}) {
      numbers.push_back(Number::integer(reference::wrap(size, type)));
      numbers.push_back(Number::integer(reference::wrap(-size, type)));
    }
    numbers.push_back(Number::integer(reference::wrap(-highest - 1, type)));
  }
  tensor.type.shape = {tensor.count()};
  return tensor;
}

Tensor Problem::sprinkle(Tensor tensor, std::initializer_list<double> values) {
  if (tensor.format == nullptr) return tensor;
  for (const double value : values) {
    for (std::int64_t left = random.between(1, 2); left > 0; --left) {
      tensor.numbers[random.below(tensor.numbers.size())].value = value;
    }
  }
  return tensor;
}

Value Problem::input(Tensor tensor) {
  return graph.input(inputs.emplace_back(std::move(tensor)).type);
}

Value Problem::constant(Tensor tensor) {
  return graph.constant(constants.emplace_back(std::move(tensor)).type);
}

Value Problem::operand(Tensor tensor, double chance_of_constant) {
  return random.chance(chance_of_constant) ? constant(std::move(tensor)) : input(std::move(tensor));
}

std::vector<Tensor> Problem::solve() const {
  const bp_graph data = graph.data();
  return reference::evaluate(GraphView(data), inputs, constants, judged_as);
}

std::string Problem::declined_by(const Device& device) const {
  const std::vector<bp_verdict> verdicts = device.supports(graph);
  const bp_graph data = graph.data();
  const std::vector<NodeView> nodes = reference::live_nodes(GraphView(data));
  for (const NodeView& node : nodes) {
    const bp_verdict& verdict = verdicts[node.index()];
    if (verdict.accepted == 0) return concat(bp_op_name(node.op()), ": ", &verdict.reason[0]);
  }
  return nodes.empty() ? "it accepts no node of this graph" : "";
}

std::string Problem::listing() const {
  const bp_graph data = graph.data();
  const GraphView view(data);
  std::string text;
  std::vector<bool> listed(view.tensor_count());
  for (const NodeView& node : reference::live_nodes(view)) {
    std::string operands;
    for (const std::uint32_t id : node.inputs()) {
      operands += concat(operands.empty() ? "%" : ", %", id);
      const bp_tensor& tensor = view.tensor(id);
      if (tensor.producer != BP_NONE || listed[id]) continue;
      listed[id] = true;
      text += concat('%', id, tensor.constant == BP_NONE ? " = input " : " = constant ",
                     view.type(id), '\n');
    }
    for (const std::uint32_t id : node.outputs()) text += concat('%', id, ' ');
    text += concat("= ", bp_op_name(node.op()), '(', operands, ')', attributes_of(node), " -> ",
                   node.output_type(), '\n');
  }
  text += "outputs:";
  for (std::uint32_t i = 0; i < view.output_count(); ++i) {
    const bp_output& output = view.output(i);
    text += concat(" %", output.tensor);
    if (output.replaces != BP_NONE)
      text += concat(" (replaces %", view.inputs()[output.replaces], ')');
  }
  return text;
}

}  // namespace backplane::conformance
