// Operators that are written in Python. backplane/_operators.py has their public side.
#include "custom.hpp"

#include <cstring>

#include "arrays.hpp"
#include "bindings.hpp"
#include "callbacks.hpp"

namespace backplane::python {
namespace {

nb::tuple describe(const TensorType& type) {
  return nb::make_tuple(element_name(type.element),
                        std::vector<std::int64_t>(type.shape.begin(), type.shape.end()));
}

/// Its type and a copy of its bytes, which Python may keep.
nb::object copied(const HostTensor& tensor) {
  if (tensor.type.element == 0) return nb::none();
  return nb::make_tuple(describe(tensor.type), nb::bytearray(tensor.data, tensor.type.bytes()));
}

nb::list copied(HostTensors tensors) {
  nb::list all;
  for (const HostTensor& tensor : tensors) all.append(copied(tensor));
  return all;
}

nb::list attributes_of(const CustomNode& node) {
  nb::list all;
  for (const bp_custom_attribute& attribute : node.attributes()) {
    nb::list values;
    for (std::size_t i = 0; i < attribute.count; ++i) {
      if (attribute.integers != nullptr) {
        values.append(attribute.integers[i]);
      } else if (attribute.reals != nullptr) {
        values.append(attribute.reals[i]);
      } else {
        values.append(to_text(attribute.texts[i]));
      }
    }
    const HostTensor tensor{TensorType::from(attribute.tensor.type), attribute.tensor.data};
    all.append(
        nb::make_tuple(to_text(attribute.name), attribute.is_list != 0, values, copied(tensor)));
  }
  return all;
}

template <class Number>
Number number_named(const char* (*name_of)(Number), const std::string& name, const char* what) {
  for (Number number = 1; number < 1024; ++number) {
    if (name_of(number) != nullptr && name == name_of(number)) return number;
  }
  fail(BP_INVALID_ARGUMENT, "there is no ", what, " '", name, "'");
}

Setting setting_from(const std::string& name, nb::handle value) {
  const bp_attr key = number_named(bp_attr_name, name, "attribute");
  if (nb::isinstance<nb::float_>(value)) return {key, nb::cast<double>(value)};
  if (nb::isinstance<nb::str>(value))
    return {key, type_from(nb::make_tuple(value, nb::list())).element};
  return {key, Ints(nb::cast<std::vector<std::int64_t>>(value))};
}

/// The new node's outputs.
std::vector<std::uint32_t> add_node(bp_builder builder, const std::string& op,
                                    const std::vector<std::uint32_t>& inputs,
                                    const nb::dict& attributes) {
  std::vector<Value> values;
  for (const std::uint32_t id : inputs) values.emplace_back(builder, id);
  std::vector<Setting> settings;
  for (const auto [name, value] : attributes) {
    settings.push_back(setting_from(nb::cast<std::string>(name), value));
  }
  detail::add_node(builder, number_named(bp_op_name, op, "operator"), values, settings);
  const auto data = detail::get_sized<bp_graph>(bp_builder_view, builder);
  const GraphView graph(data);
  const TensorIds made = graph.node(graph.node_count() - 1).outputs();
  return {made.begin(), made.end()};
}

CustomOperator from_python(nb::handle described) {
  CustomOperator made{nb::cast<std::string>(described[0]), nb::cast<std::string>(described[1])};
  if (!described[2].is_none()) {
    made.build = [function = share(described[2])](const CustomNode& node, Values inputs) {
      const HeldGil held;
      nb::list ids;
      for (const Value input : inputs) ids.append(input ? nb::cast(input.id()) : nb::none());
      std::vector<Value> outputs;
      for (const nb::handle id :
           call(function.get(), nb::make_tuple(node.builder(), ids, attributes_of(node)))) {
        outputs.emplace_back(node.builder(), nb::cast<std::uint32_t>(id));
      }
      return outputs;
    };
    return made;
  }
  made.shape = [function = share(described[3])](const CustomNode& node, HostTensors inputs) {
    const HeldGil held;
    std::vector<TensorType> types;
    for (const nb::handle type :
         call(function.get(), nb::make_tuple(copied(inputs), attributes_of(node)))) {
      types.push_back(type_from(type));
    }
    return types;
  };
  made.compute = [function = share(described[4])](const CustomNode& node, HostTensors inputs,
                                                  HostTensors outputs) {
    const HeldGil held;
    const nb::object results =
        call(function.get(), nb::make_tuple(copied(inputs), attributes_of(node)));
    if (nb::len(results) < outputs.size()) {
      fail(BP_INVALID_ARGUMENT, "it has ", outputs.size(), " outputs, but `compute` gave ",
           nb::len(results));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const TensorType type = type_from(results[i][0]);
      const auto bytes = nb::cast<nb::bytes>(results[i][1]);
      if (type != outputs[i].type || bytes.size() != type.bytes()) {
        fail(BP_INVALID_ARGUMENT, "`shape` gave ", outputs[i].type, " for its output ", i,
             ", but `compute` gave ", type);
      }
      std::memcpy(outputs[i].data, bytes.c_str(), bytes.size());
    }
  };
  return made;
}

}  // namespace

std::vector<CustomOperator> custom_operators(const nb::list& described) {
  std::vector<CustomOperator> operators;
  for (const nb::handle one : described) operators.push_back(from_python(one));
  return operators;
}

void bind_custom(nb::module_& module) {
  module.def("add_node", add_node);
  module.def("add_constant", [](bp_builder builder, nb::handle described, const nb::bytes& bytes) {
    const TensorType type = type_from(described);
    if (bytes.size() != type.bytes())
      fail(BP_INVALID_ARGUMENT, "the bytes are not those of ", type);
    const bp_tensor_type plain = type.to_c();
    return detail::get<std::uint32_t>(bp_custom_add_constant, builder, &plain, bytes.c_str());
  });
  module.def("type_of", [](bp_builder builder, std::uint32_t tensor) {
    return describe(Value(builder, tensor).type());
  });
}

}  // namespace backplane::python
