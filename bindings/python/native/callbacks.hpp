// Calls from the libraries back into Python.
#pragma once

#include <memory>

#include "gil.hpp"

namespace backplane::python {

/// Fails once Python is ending.
class HeldGil {
 public:
  HeldGil();
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// Any thread may drop it, with the GIL or without.
std::shared_ptr<PyObject> share(nb::handle object);

/// Needs the GIL. `callee` names the function in the error, if it raises.
nb::object call(nb::handle function, const nb::tuple& arguments,
                const char* callee = "its custom operator");

/// The exception with which a callback has just failed this thread's call, if one has.
nb::object take_callback_error();

void end_callbacks_at_exit();

}  // namespace backplane::python
