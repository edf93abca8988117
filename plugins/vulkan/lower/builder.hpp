#pragma once

#include <backplane/kit/plan/planner.hpp>

#include "kernels/elementwise.hpp"
#include "lower/lower.hpp"

namespace backplane::vulkan {

using kit::channels_last;
using kit::row_major;

/// An RMS norm of dense rows.
struct PostponedNorm {
  View x, scale, y;
  float epsilon;
  Dispatch dispatch;
};

/// The kit's planner, with dispatches for its steps and with weights on a GPU.
class Builder : public kit::Planner {
 public:
  Builder(GraphView source, Span<kit::Constant* const> constants, Target& target);

  const Capabilities& gpu() const { return target_.gpu; }

  /// The shader's operands are the reads, and then y.
  void emit(std::string label, Views reads, const View& y, Dispatch dispatch);
  void emit(std::string label, const FusedElementwise& code, const View& y);
  /// Emits the step only when another one reads y, which must be no output of the graph. Until
  /// then, a kernel may do its work along with its own.
  void postpone(PostponedNorm norm);
  /// Null unless the view is rows that a postponed norm makes.
  const PostponedNorm* postponed(const View& rows) const;
  /// Converts as CAST does.
  void copy(const View& from, const View& to) override;
  void fill(Number value, const View& to);

  /// The same values, dense and aligned, with a copy only if need be. That of a weight is made now,
  /// and for all plans. With a multiple, the innermost axis of the order is padded to it with
  /// zeros.
  View arranged(const View& view, bp_element element, const Order& order,
                std::int64_t multiple = 1);
  View arranged(const View& view, bp_element element) {
    return arranged(view, element, row_major(view.rank()));
  }
  View dense(const View& view) { return view ? arranged(view, view.element) : view; }
  View reshaped(const View& view, const Shape& shape);

  /// Whether it is all of one of the graph's constants, so that a packed copy is worth keeping.
  bool is_weight(const View& view) const;
  /// A bound on the absolute values of a float32 view of one of the graph's constants.
  std::optional<float> magnitude(const View& view) const;

  Program finish() { return {Planner::finish(results()), std::move(dispatches_)}; }

 private:
  void locate(Storage& constant) override;
  View splat(bp_element element, Number value) override;
  void emit_conversion(const View& from, const View& to, Dispatch dispatch);

  Target& target_;
  std::vector<Dispatch> dispatches_;
  std::unordered_map<std::string, View> arranged_;
  std::unordered_map<std::uint32_t, PostponedNorm> postponed_;  ///< By the storage of y.
};

}  // namespace backplane::vulkan
