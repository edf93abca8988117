#include "train/loss.hpp"

#include "train/gradient_rules.hpp"

namespace backplane::train {
namespace {

Shape squeezed(const Shape& shape) {
  Shape kept;
  for (const std::int64_t extent : shape) {
    if (extent != 1) kept.push_back(extent);
  }
  return kept;
}

Shape with_unit_axis(Shape shape, std::size_t axis) {
  shape[axis] = 1;
  return shape;
}

/// The input of a softmax along that axis at the model's end, or before the reshapes there. Taking
/// probabilities for logits would be wrong, and taking their logarithm would lose the small ones.
Value before_softmax(Value output, std::size_t axis) {
  const Shape shape = output.shape();
  const auto data = detail::get_sized<bp_graph>(bp_builder_view, output.graph());
  const GraphView graph(data);
  for (std::uint32_t id = output.id(); graph.tensor(id).producer != BP_NONE;) {
    const NodeView last = graph.node(graph.tensor(id).producer);
    if (last.op() == BP_OP_SOFTMAX || last.op() == BP_OP_LOG_SOFTMAX) {
      const Shape own = last.output_type().shape;
      const auto own_axis = static_cast<std::size_t>(last.integer(BP_ATTR_AXIS));
      const bool is_along_axis = own[own_axis] == shape[axis] &&
                                 dense_strides(own)[own_axis] == dense_strides(shape)[axis];
      return is_along_axis ? Value(output.graph(), last.inputs()[0]) : Value();
    }
    if (last.op() != BP_OP_RESHAPE && last.op() != BP_OP_CAST) break;
    id = last.inputs()[0];
  }
  return {};
}

std::size_t class_axis(Value output, const Shape& labels) {
  const Shape scores = output.shape();
  const auto fits = [&](std::size_t axis) {
    return axis < scores.size() && scores[axis] > 1 &&
           squeezed(with_unit_axis(scores, axis)) == squeezed(labels);
  };
  const std::size_t last = scores.size() - 1;
  if (!fits(1) && !fits(last)) {
    fail(BP_INVALID_ARGUMENT, "labels of shape ", labels, " do not fit scores of shape ", scores,
         "; cross-entropy needs two or more classes, along the last axis or axis 1, and one label "
         "for each position along the other axes");
  }
  if (last == 1 || !fits(1)) return last;
  if (!fits(last)) return 1;
  for (const std::size_t axis : {last, std::size_t{1}}) {
    const bool labels_say_so = labels == with_unit_axis(scores, axis);
    if (labels_say_so || before_softmax(output, axis)) return axis;
  }
  fail(BP_INVALID_ARGUMENT, "scores of shape ", scores, " could have their classes along axis 1 ",
       "or the last; give the labels the shape ", with_unit_axis(scores, 1), " or ",
       with_unit_axis(scores, last), " to say which, or end the network with a softmax");
}

Value as_scores(Value output) {
  if (!is_float(output.element()) || output.type().count() == 0) {
    fail(BP_INVALID_ARGUMENT, "a loss needs an output with floats in it, but found ",
         output.type());
  }
  return output;
}

double count_of(Value x) { return static_cast<double>(x.type().count()); }

std::size_t soft_class_axis(Value output) {
  const Shape shape = output.shape();
  const std::size_t last = shape.size() - 1;
  if (last == 1 || squeezed(Ints(shape).subspan(2)).empty()) return 1;
  if (shape[1] == 1) return last;
  for (const std::size_t axis : {last, std::size_t{1}}) {
    if (before_softmax(output, axis)) return axis;
  }
  fail(BP_INVALID_ARGUMENT, "soft labels of shape ", shape, " could have their classes along axis ",
       "1 or the last; end the network with a softmax to say which");
}

/// A classifier's output, and what both kinds of labels need of it.
struct Classes {
  Classes(Value output, std::size_t class_axis, Value class_weights)
      : shape(output.shape()), axis(class_axis), along(BP_ATTR_AXIS, axis) {
    const Value inner = before_softmax(output, axis);
    logits = cast(reshape(inner ? inner : output, shape), BP_F32);
    log_probability = node(BP_OP_LOG_SOFTMAX, {logits}, {along});
    if (!class_weights) return;
    if (class_weights.type().count() != shape[axis]) {
      fail(BP_INVALID_ARGUMENT, "there are ", class_weights.type().count(),
           " class weights, but the network has ", shape[axis], " classes");
    }
    Shape spread = Shape::filled(shape.size(), 1);
    spread[axis] = shape[axis];
    weights = reshape(class_weights, spread);
  }

  Value best_of(Value x) const {
    return node(BP_OP_TOP_K, {x}, {along, {BP_ATTR_COUNT, 1}}).sibling(1);
  }
  Value total_of(Value x) const { return sum(x, {static_cast<std::int64_t>(axis)}); }
  Value weighted(Value target) const { return weights ? target * weights : target; }

  /// For a target that gives each class a share, whatever they sum to.
  Objective objective(Value target, Value divisor) const {
    const Value is_absent = equal(target, scalar_like(target, 0));
    return {.loss = -sum_to(except_where(is_absent, target * log_probability), {}) / divisor,
            .scores = logits,
            .gradient = (exp(log_probability) * total_of(target) - target) / divisor,
            .accuracy = {}};
  }

  Shape shape;
  std::size_t axis;
  Setting along;
  Value logits;
  Value log_probability;
  Value weights;
};

Objective soft_cross_entropy(Value output, Value labels, Value class_weights) {
  const Classes classes(output, soft_class_axis(output), class_weights);
  const Value target = cast(labels, BP_F32);
  const Value agrees =
      cast(equal(classes.best_of(classes.logits), classes.best_of(target)), BP_F32);
  const Value count = scalar_like(target, count_of(agrees));
  Objective objective = classes.objective(classes.weighted(target), count);
  objective.accuracy = sum_to(agrees, {}) / count;
  return objective;
}

}  // namespace

Objective cross_entropy(Value output, Value labels, Value class_weights) {
  const Shape shape = as_scores(output).shape();
  if (shape.size() > 1 && labels.shape() == shape && product(Ints(shape).subspan(1)) > 1) {
    return soft_cross_entropy(output, labels, class_weights);
  }
  if (labels.element() != BP_I64 && labels.element() != BP_I32 && labels.element() != BP_U8) {
    fail(BP_INVALID_ARGUMENT, "labels must be int64, int32 or uint8, or probabilities of shape ",
         shape, ", but are ", labels.type());
  }
  const Classes classes(output, class_axis(output, labels.shape()), class_weights);
  const std::size_t axis = classes.axis;
  const Value label = reshape(cast(labels, BP_I64), with_unit_axis(shape, axis));
  const Value is_label = equal(positions(label.graph(), shape, static_cast<int>(axis)), label);
  const Value counts =
      node(BP_OP_AND, {less_than(scalar_like(label, -1), label),
                       less_than(label, scalar_like(label, static_cast<double>(shape[axis])))});
  const Value one = scalar_like(classes.logits, 1);
  const Value counted = maximum(sum_to(cast(counts, BP_F32), {}), one);
  const Value target = classes.weighted(cast(is_label, BP_F32));

  Objective objective;
  if (class_weights) {
    const Value total = sum_to(target, {});
    objective = classes.objective(target, where(equal(total, scalar_like(one, 0)), one, total));
  } else {
    objective.loss = -sum_to(only_where(is_label, classes.log_probability), {}) / counted;
    objective.scores = classes.logits;
    objective.gradient = (exp(classes.log_probability) - target) / counted;
  }
  objective.gradient = only_where(counts, objective.gradient);
  objective.accuracy =
      sum_to(cast(equal(classes.best_of(classes.logits), label), BP_F32), {}) / counted;
  objective.classes = shape[axis];
  return objective;
}

Objective mean_squared_error(Value output, Value target) {
  const Value scores = cast(as_scores(output), BP_F32);
  if (squeezed(target.shape()) != squeezed(scores.shape())) {
    fail(BP_INVALID_ARGUMENT, "the target is ", target.type(), ", but the output is ",
         output.type(), "; mean squared error needs one shape for both");
  }
  const Value error = scores - reshape(cast(target, BP_F32), scores.shape());
  return {sum_to(error * error, {}) / count_of(error), scores, error * (2 / count_of(error)), {}};
}

Objective mean_of_output(Value output) {
  const Value scores = cast(as_scores(output), BP_F32);
  return {sum_to(scores, {}) / count_of(scores),
          scores,
          filled(scores.graph(), scores.type(), 1 / count_of(scores)),
          {}};
}

}  // namespace backplane::train
