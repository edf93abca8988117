#include "bindings.hpp"
#include "custom.hpp"
#include "layers.hpp"

namespace backplane::python {
namespace {

nb::list describe(const std::vector<Port>& ports) {
  nb::list described;
  for (const Port& port : ports) {
    nb::list shape;
    for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
      if ((*port.shape)[axis] >= 0) {
        shape.append((*port.shape)[axis]);
      } else if (port.symbols[axis].empty()) {
        shape.append(nb::none());
      } else {
        shape.append(to_text(port.symbols[axis]));
      }
    }
    described.append(nb::make_tuple(to_text(port.name), element_name(port.element),
                                    port.shape ? nb::object(shape) : nb::none(), port.is_sequence,
                                    port.is_optional));
  }
  return described;
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("load",
                  [](const nb::bytes& path, const nb::list& described) {
                    const std::vector<CustomOperator> operators = custom_operators(described);
                    const std::string file = to_path(path);
                    const ReleasedGil released;
                    return load_model(file, operators);
                  })
      .def_static("parse",
                  [](const nb::bytes& content, const nb::list& described) {
                    const std::vector<CustomOperator> operators = custom_operators(described);
                    const std::string_view bytes(content.c_str(), content.size());
                    const ReleasedGil released;
                    return parse_model(bytes.data(), bytes.size(), operators);
                  })
      .def("inputs", [](const Model& self) { return describe(self.inputs()); })
      .def("defaults", [](const Model& self) { return describe(self.defaults()); })
      .def("outputs", [](const Model& self) { return describe(self.outputs()); })
      .def("metadata",
           [](const Model& self) {
             nb::dict entries;
             for (const auto& [key, value] : self.metadata())
               entries[to_text(key)] = to_text(value);
             return entries;
           })
      .def("property",
           [](const Model& self, bp_model_property which) { return to_text(self.property(which)); })
      .def("with_metadata", &Model::with_metadata)
      .def("cut", &cut, WithoutGil())
      .def("replace_head",
           [](const Model& self, nb::handle function, const std::string& tensor,
              std::uint64_t seed) {
             const Layer head = [network = network_from(function)](const Scope& at, Value x) {
               return network(at, {x});
             };
             const ReleasedGil released;
             return replace_head(self, head, tensor, seed);
           })
      .def("save", [](const Model& self, const nb::bytes& path) {
        const std::string file = to_path(path);
        const ReleasedGil released;
        self.save(file);
      });
}

}  // namespace backplane::python
