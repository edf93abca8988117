#include "graph/expansion.hpp"

namespace backplane::core {

Term Term::scalar(double value) const {
  return {graph, add_node(*graph, BP_OP_FILL, {},
                          {{BP_ATTR_ELEMENT, {type().element}},
                           {BP_ATTR_SHAPE},
                           {BP_ATTR_VALUE, {}, true, value}})};
}

Term Term::cast(bp_element element) const {
  return type().element == element ? *this : apply(BP_OP_CAST, {{BP_ATTR_ELEMENT, {element}}});
}

Term Expansion::wide(std::size_t position) const {
  const Term x = input(position);
  return x.type().element == BP_F64 ? x : x.cast(BP_F32);
}

void Expansion::give(Term result) {
  results_[result_count_] = result.cast(node.output_type(result_count_).element).id;
  ++result_count_;
}

}  // namespace backplane::core
