#pragma once

#include <backplane/kit/plan/planner.hpp>

#include "lower/lower.hpp"

namespace backplane::cuda {

using Tensors = Span<const Tensor>;

/// The kit's planner, with launches for its steps and with weights on a GPU.
class Builder : public kit::Planner {
 public:
  Builder(GraphView source, Span<kit::Constant* const> constants, const Target& device);

  const Target& target;

  /// A constant vector, or absent if it would be very long.
  View zeros(bp_element element, std::int64_t count);
  /// Absent if there are no bytes.
  View workspace(std::int64_t bytes);

  void emit(std::string label, Views reads, Views writes, Launch launch);
  /// Converts as CAST does.
  void copy(const View& from, const View& to) override;
  void fill(Number value, const View& to);

  /// A dense tensor that `recipe` makes of the sources, which it gets before the result. It is made
  /// now, and for all plans, if they are weights. `name` must say all that the layouts do not.
  View derive(const std::string& name, Views sources, const Layout& result,
              const std::function<void(const Stream&, Tensors)>& recipe);
  /// The same values, dense and aligned, with a copy only if need be.
  View arranged(const View& view, bp_element element, const Order& order);
  View arranged(const View& view, bp_element element) {
    return arranged(view, element, row_major(view.rank()));
  }
  /// Any copy that this needs gets the element type.
  View reshaped(const View& view, const Shape& shape, bp_element element);
  View reshaped(const View& view, const Shape& shape) {
    return reshaped(view, shape, view.element);
  }

  /// Whether it is all of one of the graph's constants, so that a packed copy is worth keeping.
  bool is_weight(const View& view) const;
  /// A bound on the absolute values of a float32 view of one of the graph's constants.
  std::optional<float> magnitude(const View& view) const;
  /// Whether it is of one of the graph's constants, in which no bit is set.
  bool is_zero(const View& view) const {
    return source_of(view) != nullptr && source_of(view)->is_zero();
  }

  Program finish() { return {Planner::finish(results()), std::move(launches_)}; }

 private:
  void locate(Storage& constant) override;
  View splat(bp_element element, Number value) override;
  Constant* source_of(const View& view) const {
    return static_cast<Constant*>(storage(view).source);
  }

  std::vector<Launch> launches_;
  std::unordered_map<std::string, View> derived_;
};

}  // namespace backplane::cuda
