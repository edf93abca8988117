#pragma once

#include <string>
#include <unordered_map>

#include "onnx/evaluator.hpp"
#include "passes/term.hpp"

namespace backplane::nn {

/// Builds a program in which each node is simplified as it is added. A rule therefore always sees
/// simplified inputs, and matches a pattern at its last node. What a rule replaces stays behind in
/// the graph, unused.
///
/// A tensor of one repeated value is always a scalar FILL or a broadcast of one.
class Rewriter {
 public:
  Rewriter() : graph_(program_.graph.data()), evaluator_(program_) {}
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  Term input(const TensorType& type);
  Term constant(const Literal& literal);
  /// Gives the first output of the node, or what replaces it.
  Term add(bp_op op, Terms inputs, Settings settings = {});
  /// A node like `model`, on other inputs.
  Term add_like(Term model, Terms inputs) {
    return add(model.op(), inputs, settings_of(model.node()));
  }

  Term scalar(bp_element element, double value);
  Term reshape(Term x, const Shape& shape);
  Term broadcast(Term x, const Shape& shape);
  /// Swaps the last two axes.
  Term transpose_matrices(Term x);

  /// The elements, if they follow from small constants by steps of at most `limit` elements.
  Tensor evaluate(Term term, std::int64_t limit);
  /// Whether the elements are known to be 0, 1, 2 and so on.
  bool counts_up(Term term);

  /// Nodes that are added from now on stem from this one.
  void set_origin(const Node* origin) { origin_ = origin; }
  Program finish(Terms outputs) &&;

 private:
  Term adopt(Value made);
  Value value(Term term) const { return {program_.graph.handle(), term.id()}; }
  bool is_known(Term term) const;
  Term fold(Term term);
  Term with_stored_operands(Term term);
  Term stored(const Tensor& tensor);

  Program program_;
  bp_graph graph_;
  Evaluator evaluator_;
  const Node* origin_ = nullptr;
  std::unordered_map<std::string, Term> nodes_;
  std::unordered_map<std::string, Term> constants_;
};

}  // namespace backplane::nn
