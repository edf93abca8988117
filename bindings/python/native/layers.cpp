#include "layers.hpp"

#include <backplane/train/layers.hpp>

#include "bindings.hpp"
#include "callbacks.hpp"

namespace backplane::python {

Network network_from(nb::handle function) {
  return [kept = share(function)](const Scope& at, Values inputs) {
    const HeldGil held;
    const bp_builder builder = inputs[0].graph();
    nb::list ids;
    for (const Value input : inputs) ids.append(input.id());
    const nb::object scope = nb::cast(at, nb::rv_policy::copy);
    const nb::object output = call(kept.get(), nb::make_tuple(scope, builder, ids), "the network");
    return Value(builder, nb::cast<std::uint32_t>(output));
  };
}

void bind_layers(nb::module_& module) {
  nb::class_<Scope>(module, "Scope")
      .def("within", [](const Scope& self, const std::string& part) { return self / part; })
      .def("weight",
           [](const Scope& self, const std::string& name, const std::vector<std::int64_t>& shape,
              bp_initializer initializer,
              double scale) { return self.weight(name, Ints(shape), initializer, scale).id(); });

  nb::class_<Layer>(module, "Layer")
      .def("apply", [](const Layer& self, const Scope& at, bp_builder builder,
                       std::uint32_t x) { return self(at, Value(builder, x)).id(); })
      .def_static("linear", layers::linear)
      .def_static(
          "convolution",
          [](std::int64_t channels, std::int64_t window, std::int64_t stride, std::int64_t padding,
             std::int64_t dilation, std::int64_t groups, bool bias) {
            return layers::convolution(channels, window, {stride, padding, dilation, groups, bias});
          })
      .def_static("max_pool", layers::max_pool)
      .def_static("average_pool", layers::average_pool)
      .def_static("dropout", layers::dropout)
      .def_static("batch_norm", layers::batch_norm)
      .def_static("layer_norm", layers::layer_norm)
      .def_static("embedding", layers::embedding)
      .def_static("self_attention", layers::self_attention);
}

}  // namespace backplane::python
