#pragma once

#include <backplane/nn/custom.hpp>

#include "gil.hpp"

namespace backplane::python {

/// From tuples of a domain, a name, and the functions build, shape and compute.
std::vector<CustomOperator> custom_operators(const nb::list& described);

void bind_custom(nb::module_& module);

}  // namespace backplane::python
