#pragma once

#include <backplane/nn/session.h>

#include <backplane/host/device.hpp>
#include <backplane/nn/call.hpp>
#include <backplane/nn/model.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace backplane {

/// One input of a run. It is a view of its values, but keeps a temporary vector or result alive.
/// See bp_argument.
class Argument {
 public:
  /// Takes a vector, an array or any other contiguous range.
  template <class Range, class T = typename Range::value_type>
  Argument(const Shape& shape, const Range& values)
      : Argument({element_of<T>(), shape}, values.data(), values.size() * sizeof(T)) {
    static_assert(element_of<T>() != 0, "tensors have no such element type");
  }
  template <class T>
  Argument(const Shape& shape, std::vector<T>&& values) : Argument(shape, values) {
    kept_ = std::make_shared<std::vector<T>>(std::move(values));
  }
  Argument(const TensorType& type, const void* data, std::uint64_t bytes)
      : plain_{nullptr, type.to_c(), data, bytes, {}} {}
  /// On the device, or with no place at all for Session::prepare.
  explicit Argument(const TensorType& type, bp_binding place = {})
      : plain_{nullptr, type.to_c(), nullptr, 0, place} {}
  /// The result of an earlier run, wherever it is.
  Argument(const Result& result) : Argument(result.type(), result.data(), result.type().bytes()) {
    if (result.data() == nullptr) plain_.place.buffer = result.handle();
  }
  Argument(Result&& result) : Argument(result) {
    kept_ = std::make_shared<Result>(std::move(result));
  }

  static Argument empty_sequence() { return Argument(TensorType{0, {}}); }

  /// The same argument, for the model's input of that name.
  Argument named(std::string name) const {
    Argument copy = *this;
    copy.name_ = std::move(name);
    return copy;
  }

  /// It points into this object.
  bp_argument to_c() const {
    bp_argument plain = plain_;
    plain.name = name_.c_str();
    return plain;
  }

 private:
  std::string name_;
  bp_argument plain_;
  std::shared_ptr<const void> kept_;
};

using Arguments = Span<const Argument>;

/// The results of a run. An item of a temporary is moved out of it, so `run(x)[0]` never dangles.
class Results : public std::vector<Result> {
 public:
  Result& operator[](std::size_t index) & { return at(index); }
  const Result& operator[](std::size_t index) const& { return at(index); }
  Result operator[](std::size_t index) && { return std::move(at(index)); }

  Result& at(std::size_t index) & { return vector::at(index); }
  const Result& at(std::size_t index) const& { return vector::at(index); }
  Result at(std::size_t index) && { return std::move(at(index)); }

  Result& front() & { return at(0); }
  const Result& front() const& { return at(0); }
  Result front() && { return std::move(at(0)); }

  Result& back() & { return at(size() - 1); }
  const Result& back() const& { return at(size() - 1); }
  Result back() && { return std::move(back()); }
};

/// See bp_session_options.
struct SessionOptions {
  bp_precision precision = BP_PRECISION_F32;
  bool fallback = true;
  bool recover = false;
  std::uint32_t plan_limit = 0;
};

/// See bp_run_options.
struct RunOptions {
  std::vector<std::string> outputs = {};
  bool results_on_device = false;
  std::optional<void*> stream = {};
};

class Session : public Handle {
 public:
  using Handle::Handle;
  Session() = default;
  Session(const Device& device, const Model& model, const SessionOptions& options = {})
      : Handle(create(device, model, options)) {}
  Session(const Device& device, const std::string& path, const SessionOptions& options = {})
      : Session(device, Model::load(path), options) {
    preload();
  }

  std::vector<Port> inputs() const { return detail::list_ports(bp_model_list_inputs, handle()); }
  std::vector<Port> outputs() const { return detail::list_ports(bp_model_list_outputs, handle()); }
  Metadata metadata() const { return detail::list_metadata(handle()); }
  Device device() const { return Device(detail::get<bp_device>(bp_session_get_device, handle())); }

  Results run(Arguments arguments, const RunOptions& options = {}) const {
    const Request request(arguments, options);
    std::vector<bp_result> plain(
        options.outputs.empty()
            ? detail::get<std::uint32_t>(bp_model_list_outputs, handle(), nullptr, 0U, 0U)
            : options.outputs.size());
    Results results;
    results.reserve(plain.size());
    check(bp_session_run(handle(), request.arguments.data(), detail::count_of(arguments),
                         &request.options, plain.data(), detail::count_of(plain)));
    for (const bp_result& result : plain) results.emplace_back(result);
    return results;
  }

  /// See bp_call_create. No names means all outputs.
  Call prepare(const Queue& queue, Arguments arguments,
               const std::vector<std::string>& outputs = {}) const {
    const RunOptions options{outputs};
    const Request request(arguments, options);
    return Call(detail::get<bp_call>(bp_call_create, handle(), queue.handle(),
                                     request.arguments.data(), detail::count_of(arguments),
                                     &request.options));
  }

  /// See bp_session_plan.
  void plan(Arguments arguments, const RunOptions& options = {}) const {
    const Request request(arguments, options);
    check(bp_session_plan(handle(), request.arguments.data(), detail::count_of(arguments),
                          &request.options));
  }

  /// See bp_session_preload. A session that is made from a path has done it.
  void preload() const { check(bp_session_preload(handle())); }
  void cancel() const { check(bp_session_cancel(handle())); }
  void trim() const { check(bp_session_trim(handle())); }

 private:
  /// Points into what it was made from.
  struct Request {
    Request(Arguments given, const RunOptions& wanted) {
      for (const Argument& argument : given) arguments.push_back(argument.to_c());
      for (const std::string& name : wanted.outputs) names.push_back(name.c_str());
      options.size = sizeof options;
      if (wanted.results_on_device) options.flags |= BP_RUN_RESULTS_ON_DEVICE;
      if (wanted.stream) options.flags |= BP_RUN_ON_STREAM;
      options.output_names = names.data();
      options.output_name_count = detail::count_of(names);
      options.stream = wanted.stream.value_or(nullptr);
    }

    std::vector<bp_argument> arguments;
    std::vector<const char*> names;
    bp_run_options options{};
  };

  static bp_session create(const Device& device, const Model& model,
                           const SessionOptions& options) {
    bp_session_options plain{sizeof plain, 0, options.precision, options.plan_limit};
    if (!options.fallback) plain.flags |= BP_SESSION_NO_FALLBACK;
    if (options.recover) plain.flags |= BP_SESSION_RECOVER;
    return detail::get<bp_session>(bp_session_create, device.handle(), model.handle(), &plain);
  }
};

}  // namespace backplane
