#include <backplane/host/report.hpp>
#include <cstdlib>
#include <memory>

#include "arrays.hpp"
#include "bindings.hpp"
#include "callbacks.hpp"
#include "custom.hpp"
#include "layers.hpp"

namespace backplane::python {

nb::str to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string to_path(const nb::bytes& path) {
  std::string text(path.c_str(), path.size());
  if (text.find('\0') != std::string::npos) fail(BP_INVALID_ARGUMENT, "a path has a NUL in it");
  return text;
}

namespace {

std::vector<std::string> to_paths(const std::vector<nb::bytes>& paths) {
  std::vector<std::string> texts;
  for (const nb::bytes& path : paths) texts.push_back(to_path(path));
  return texts;
}

nb::tuple describe(const bp_device_info& info) {
  return nb::make_tuple(to_text(info.id), to_text(info.plugin), to_text(info.family),
                        to_text(info.name), info.memory);
}

/// The warnings of the open that this thread has in progress. Others have no caller to go to.
thread_local std::vector<std::string>* warnings_of_open = nullptr;

void collect_warning(void* /*user*/, bp_log_level /*level*/, const char* text) {
  if (warnings_of_open != nullptr) warnings_of_open->emplace_back(text);
}

/// With BACKPLANE_LOG, the core prints its messages itself.
bp_log_callback choose_log() {
  const char* level = std::getenv("BACKPLANE_LOG");
  return level == nullptr || *level == '\0' ? collect_warning : nullptr;
}

nb::tuple open_with_warnings(const Runtime& runtime, const std::string& request,
                             const DeviceOptions& options) {
  std::vector<std::string> warnings;
  const std::unique_ptr<void, void (*)(void*)> collecting(
      warnings_of_open = &warnings, [](void*) { warnings_of_open = nullptr; });
  Device device = (ReleasedGil(), runtime.open(request, options));
  nb::list texts;
  for (const std::string& warning : warnings) texts.append(to_text(warning));
  return nb::make_tuple(std::move(device), texts);
}

void bind_errors(nb::module_& module) {
  // The table of exception classes lives as long as the process.
  const nb::handle classes =
      nb::object(nb::module_::import_("backplane._errors").attr("BY_STATUS")).release();
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* table) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          const nb::object type =
              nb::handle(static_cast<PyObject*>(table))[nb::int_(error.status())];
          nb::object raised = type(to_text(error.what()));
          if (const nb::object cause = take_callback_error()) {
            // Such as KeyboardInterrupt, which is nobody's error.
            if (PyErr_GivenExceptionMatches(cause.ptr(), PyExc_Exception) == 0) {
              raised = cause;
            } else {
              raised.attr("__cause__") = cause;
            }
          }
          PyErr_SetObject(raised.type().ptr(), raised.ptr());
        }
      },
      classes.ptr());
  module.attr("version") = bp_version();
}

void bind_runtime(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime")
      .def(
          "__init__",
          [](Runtime* self, const std::vector<nb::bytes>& plugin_paths,
             const std::vector<nb::bytes>& library_paths, std::uint32_t threads, bool skip_trials) {
            new (self) Runtime({.plugin_paths = to_paths(plugin_paths),
                                .library_paths = to_paths(library_paths),
                                .threads = threads,
                                .skip_trials = skip_trials,
                                .log = choose_log()});
          })
      .def(
          "report", [](const Runtime& self) { return Report(self).json(); }, WithoutGil())
      .def("devices",
           [](const Runtime& self, const std::string& request) {
             const std::vector<bp_device_info> found = (ReleasedGil(), self.devices(request));
             nb::list described;
             for (const bp_device_info& info : found) described.append(describe(info));
             return described;
           })
      .def("open",
           [](const Runtime& self, const std::string& request, std::uint64_t memory_limit,
              bool tune, bool isolated, std::int64_t deadline_ms) {
             return open_with_warnings(self, request,
                                       {.memory_limit = memory_limit,
                                        .tune = tune,
                                        .isolated = isolated,
                                        .deadline = std::chrono::milliseconds(deadline_ms)});
           })
      .def("rescan", &Runtime::rescan, WithoutGil())
      .def("shutdown", &Runtime::shutdown, WithoutGil());

  nb::class_<Device>(module, "Device")
      .def("info", [](const Device& self) { return describe(self.info()); })
      .def("passed_over", [](const Device& self) { return to_text(self.passed_over()); })
      .def("memory", [](const Device& self) {
        const bp_memory_stats stats = self.memory();
        return nb::make_tuple(stats.buffers, stats.constants, stats.scratch, stats.peak,
                              stats.limit);
      });
}

}  // namespace
}  // namespace backplane::python

NB_MODULE(_native, module) {
  using namespace backplane::python;
  // Objects that are still alive at exit are no fault.
  nb::set_leak_warnings(false);
  end_callbacks_at_exit();
  bind_errors(module);
  bind_runtime(module);
  bind_tensor(module);
  bind_custom(module);
  bind_gpu_memory(module);
  bind_layers(module);
  bind_model(module);
  bind_session(module);
  bind_generator(module);
  bind_trainer(module);
}
