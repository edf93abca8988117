#pragma once

#include <backplane/train/network.h>

#include <backplane/host/operators.hpp>
#include <backplane/nn/model.hpp>
#include <functional>
#include <string>
#include <vector>

namespace backplane {

/// A place in the network that is being traced. It names the weights, as in "blocks.0.qkv.weight".
class Scope {
 public:
  Scope(bp_trace trace, bp_builder graph) : trace_(trace), graph_(graph) {}

  /// A scope within this one. The part is text or a number.
  template <class Part>
  Scope operator/(const Part& part) const {
    Scope inner = *this;
    inner.name_ += concat(name_.empty() ? "" : ".", part);
    return inner;
  }

  Value weight(const std::string& name, const Shape& shape, bp_initializer initializer,
               double scale) const {
    return add(bp_trace_weight, (*this / name).name_.c_str(), shape.data(), detail::count_of(shape),
               initializer, scale);
  }
  Value dropout(Value x, double ratio) const {
    return add(bp_trace_dropout, detail::id_in(graph_, x), ratio);
  }
  Value batch_norm(Value x, double momentum, double epsilon) const {
    return add(bp_trace_batch_norm, name_.c_str(), detail::id_in(graph_, x), momentum, epsilon);
  }

 private:
  template <class Function, class... Arguments>
  Value add(Function function, Arguments... arguments) const {
    return {graph_, detail::get<std::uint32_t>(function, trace_, arguments...)};
  }

  bp_trace trace_;
  bp_builder graph_;
  std::string name_;
};

/// A forward pass with any number of inputs. See bp_network.
using Network = std::function<Value(const Scope&, Values)>;

/// A forward pass with one input: any function of (scope, x), or of x alone, such as `relu`.
/// A layer holds no weights, so using it in two scopes makes two sets, and in one scope shares one.
class Layer {
 public:
  template <class Function,
            std::enable_if_t<std::is_invocable_v<Function, const Scope&, Value>, int> = 0>
  Layer(Function function) : forward_(std::move(function)) {}
  Layer(Value (*function)(Value))
      : forward_([function](const Scope&, Value x) { return function(x); }) {}
  template <class Function, std::enable_if_t<std::is_invocable_v<Function, Value>, long> = 0>
  Layer(Function function) : forward_([function](const Scope&, Value x) { return function(x); }) {}

  Value operator()(const Scope& at, Value x) const { return forward_(at, x); }

 private:
  std::function<Value(const Scope&, Value)> forward_;
};

namespace detail {

/// The `forward` of a bp_network whose `user` is a Network.
inline bp_status trace_network(void* network, bp_trace trace, bp_builder graph,
                               const std::uint32_t* inputs, std::uint32_t count,
                               std::uint32_t* output) {
  const auto body = [&] {
    std::vector<Value> x;
    for (std::uint32_t i = 0; i < count; ++i) x.emplace_back(graph, inputs[i]);
    *output = id_in(graph, (*static_cast<Network*>(network))(Scope(trace, graph), x));
  };
  return capture_status(body, bp_set_last_error);
}

}  // namespace detail

/// See bp_model_cut.
inline Model cut(const Model& model, const std::string& tensor = {}) {
  return Model(detail::get<bp_model>(bp_model_cut, model.handle(), tensor.c_str()));
}

/// See bp_model_replace_head. The head gets float32 in place of any other floats.
inline Model replace_head(const Model& model, const Layer& head, const std::string& tensor = {},
                          std::uint64_t seed = 0) {
  Network network = [&head](const Scope& at, Values x) {
    return head(at, is_float(x[0].element()) ? cast(x[0], BP_F32) : x[0]);
  };
  const bp_network plain{sizeof plain, 0, nullptr, detail::trace_network, &network, nullptr};
  return Model(
      detail::get<bp_model>(bp_model_replace_head, model.handle(), tensor.c_str(), &plain, seed));
}

/// See bp_builder_add_gradients.
inline std::vector<Value> gradients(Value result, Values sources) {
  std::vector<std::uint32_t> ids;
  for (const Value source : sources) ids.push_back(detail::id_in(result.graph(), source));
  std::vector<std::uint32_t> found(ids.size());
  check(bp_builder_add_gradients(result.graph(), result.id(), ids.data(), detail::count_of(ids),
                                 found.data()));
  std::vector<Value> values;
  for (const std::uint32_t id : found) values.emplace_back(result.graph(), id);
  return values;
}

}  // namespace backplane
