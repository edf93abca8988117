#include <nanobind/stl/optional.h>

#include <atomic>
#include <optional>

#include "arrays.hpp"
#include "bindings.hpp"
#include "platform/interrupt.hpp"

namespace backplane::python {
namespace {

class PythonSession {
 public:
  PythonSession(const Device& device, const Model& model, bp_precision precision, bool fallback,
                bool recover)
      : session_(device, model, {.precision = precision, .fallback = fallback, .recover = recover}),
        stream_(stream_order_of(device)) {}

  /// By default the results are on the GPU if an input is.
  nb::list run(std::vector<std::string> outputs, const nb::list& pairs, bool on_main_thread,
               std::optional<bool> on_gpu) {
    const Feed feed(pairs);
    if (on_gpu.value_or(false) && !stream_)
      fail(BP_INVALID_ARGUMENT, "the session is not on a GPU");
    const RunOptions options{.outputs = std::move(outputs),
                             .results_on_device = on_gpu.value_or(feed.on_gpu())};
    const std::uint64_t cancels_before = cancels_;
    for (;;) {
      try {
        return to_list(run_once(feed, options, on_main_thread));
      } catch (const Error& error) {
        if (error.status() != BP_CANCELLED || cancels_ != cancels_before) throw;
      }
      // Ctrl-C ended this run. It starts again if it is another thread's, or no handler raises.
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  }

  void plan(const std::vector<std::string>& outputs, const nb::list& pairs) const {
    const Feed feed(pairs);
    const ReleasedGil released;
    std::vector<Buffer> borrowed;
    session_.plan(feed.arguments(session_.device(), stream_.get(), borrowed), {outputs});
  }

  nb::list explain(const nb::list& pairs) const {
    const Feed feed(pairs);
    std::vector<Step> steps;
    {
      const ReleasedGil released;
      const Device device = session_.device();
      std::vector<Buffer> borrowed;
      steps =
          session_.prepare(device.create_queue(), feed.arguments(device, stream_.get(), borrowed))
              .explain();
    }
    nb::list described;
    for (const Step& step : steps) {
      described.append(nb::make_tuple(to_text(step.node), to_text(step.node_type),
                                      to_text(step.label), to_text(step.device),
                                      to_text(step.reason)));
    }
    return described;
  }

  void cancel() {
    ++cancels_;
    session_.cancel();
  }

  const Session& session() const { return session_; }

 private:
  static constexpr int on_host = -1;

  /// A tensor, a sequence, or neither for an optional without a value.
  struct Output {
    std::optional<Tensor> tensor;
    std::optional<std::vector<Output>> items;
  };

  static nb::list to_list(std::vector<Output> outputs) {
    nb::list list;
    for (auto& [tensor, items] : outputs) {
      if (items) {
        list.append(to_list(std::move(*items)));
      } else {
        list.append(tensor ? to_python(std::move(*tensor)) : nb::none());
      }
    }
    return list;
  }

  /// `gpu` is the index of the one that they are on.
  std::vector<Output> adopt(std::vector<Result> results, int gpu) const {
    std::vector<Output> outputs(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      Result& result = results[i];
      if (result.is_sequence()) {
        outputs[i].items = adopt(result.items(), gpu);
      } else if (result && gpu != on_host) {
        outputs[i].tensor.emplace(std::move(result), gpu, stream_);
      } else if (result) {
        outputs[i].tensor.emplace(std::move(result));
      }
    }
    return outputs;
  }

  std::vector<Output> run_once(const Feed& feed, const RunOptions& options,
                               bool on_main_thread) const {
    std::optional<core::CancelOnInterrupt> watch;
    if (on_main_thread)
      watch.emplace([](bp_session running) { bp_session_cancel(running); }, session_.handle());
    const ReleasedGil released;
    const Device device = feed.on_gpu() || options.results_on_device ? session_.device() : Device();
    std::vector<Buffer> borrowed;
    Results results = session_.run(feed.arguments(device, stream_.get(), borrowed), options);
    return adopt(std::move(results),
                 options.results_on_device ? static_cast<int>(device.info().index) : on_host);
  }

  Session session_;
  std::shared_ptr<const StreamOrder> stream_;
  std::atomic<std::uint64_t> cancels_ = 0;
};

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<PythonSession>(module, "Session")
      .def(nb::init<const Device&, const Model&, bp_precision, bool, bool>(), WithoutGil())
      .def("run", &PythonSession::run, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("plan", &PythonSession::plan)
      .def("explain", &PythonSession::explain)
      .def("cancel", &PythonSession::cancel, WithoutGil())
      .def(
          "device", [](const PythonSession& self) { return self.session().device(); }, WithoutGil())
      .def(
          "preload", [](const PythonSession& self) { self.session().preload(); }, WithoutGil())
      .def(
          "trim", [](const PythonSession& self) { self.session().trim(); }, WithoutGil());
}

}  // namespace backplane::python
