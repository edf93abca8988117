#pragma once

#include <unordered_map>

#include "lower/lower.hpp"

namespace backplane::cuda {

using Views = Span<const View>;
using Tensors = Span<const Tensor>;

/// Writes a program. It knows memory and steps, and nothing of operators.
class Builder {
 public:
  Builder(GraphView graph, const Target& target);

  View input(std::uint32_t position, const TensorType& type) const;
  View constant(Constant& source, const TensorType& type);
  View allocate(bp_element element, const Shape& shape, const Order& order);
  View allocate(bp_element element, const Shape& shape) {
    return allocate(element, shape, row_major(shape.size()));
  }
  /// A constant vector, or absent if it would be very long.
  View zeros(bp_element element, std::int64_t count);
  /// Absent if there are no bytes.
  View workspace(std::int64_t bytes);

  /// The node that later steps are reported under.
  void attribute_to(std::uint32_t node) { node_ = node; }
  Step& emit(std::string label, Views reads, Views writes, Launch launch);
  void copy(const View& from, const View& to);
  void fill(kernels::Scalar value, const View& to);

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

  /// Whether no step writes it.
  bool is_constant(const View& view) const {
    return program_.storages[view.storage].kind == Storage::constant;
  }
  /// Whether it is all of one of the graph's constants, so that a packed copy is worth keeping.
  bool is_weight(const View& view) const;
  /// A bound on the absolute values of a float32 view of one of the graph's constants.
  std::optional<float> magnitude(const View& view) const;

  /// Takes the graph's outputs.
  Program finish(std::vector<View> results) &&;

 private:
  View add(const Layout& layout, Storage storage, Constant* source = nullptr);
  bool is_replaced(const View& view) const;
  bool can_become(const View& result, const View& output) const;

  GraphView graph_;
  Packer& packer_;
  Program program_;
  std::vector<Constant*> sources_;  ///< For each storage.
  std::unordered_map<std::string, View> derived_;
  std::uint32_t node_ = BP_NONE;
};

}  // namespace backplane::cuda
