// Networks that are written in Python. backplane/layers.py has their public side.
#pragma once

#include <backplane/train/network.hpp>

#include "gil.hpp"

namespace backplane::python {

/// From a function that maps a Scope, a builder and the inputs' tensors to the output's.
Network network_from(nb::handle function);

void bind_layers(nb::module_& module);

}  // namespace backplane::python
