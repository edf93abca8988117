#include "callbacks.hpp"

#include <atomic>
#include <backplane/abi/error.hpp>
#include <utility>

namespace backplane::python {
namespace {

/// From then on no thread may ask for the GIL.
std::atomic<bool> python_is_ending = false;

/// What a callback of this thread raised, until the error that it caused is raised.
thread_local PyObject* pending_cause = nullptr;

}  // namespace

HeldGil::HeldGil() {
  if (python_is_ending) fail(BP_SHUT_DOWN, "Python is ending");
  state_ = parking(PyGILState_Ensure);
}

std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* dropped) {
            if (python_is_ending) return;
            const PyGILState_STATE state = parking(PyGILState_Ensure);
            Py_DECREF(dropped);
            PyGILState_Release(state);
          }};
}

nb::object call(nb::handle function, const nb::tuple& arguments, const char* callee) {
  PyObject* result = parking([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result != nullptr) return nb::steal(result);
  const nb::python_error raised;
  Py_XDECREF(std::exchange(pending_cause, nb::borrow(raised.value()).release().ptr()));
  fail(BP_FAILED, callee, " raised ", nb::repr(raised.value()).c_str());
}

nb::object take_callback_error() { return nb::steal(std::exchange(pending_cause, nullptr)); }

void end_callbacks_at_exit() {
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { python_is_ending = true; }));
}

}  // namespace backplane::python
