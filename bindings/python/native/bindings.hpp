// The parts of the module backplane._native, which _native.pyi declares.
#pragma once

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <backplane/host/handle.hpp>
#include <string_view>

#include "gil.hpp"

namespace backplane::python {

/// Text from a file or a plugin, which need not be UTF-8.
nb::str to_text(std::string_view text);

/// A path that os.fsencode has made.
std::string to_path(const nb::bytes& path);

void bind_gpu_memory(nb::module_& module);
void bind_model(nb::module_& module);
void bind_session(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_trainer(nb::module_& module);

}  // namespace backplane::python
