#pragma once

#include "graph/draft.hpp"

namespace backplane::core {

/// The least and the greatest value of an element type that is no float.
struct IntegerRange {
  std::int64_t lowest;
  std::int64_t highest;
};
IntegerRange range_of(bp_element element);

/// The rules of the operator table. The number of inputs, the first one's element type, and the
/// kinds of the attributes have been checked before.
namespace rules {

void unary(Draft& node);
void cast(Draft& node);
void binary(Draft& node);
void comparison(Draft& node);
void select(Draft& node);

void fill(Draft& node);
void iota(Draft& node);
void random(Draft& node);

void reshape(Draft& node);
void transpose(Draft& node);
void broadcast(Draft& node);
void slice(Draft& node);
void concatenate(Draft& node);
void pad(Draft& node);
void gather(Draft& node);
void gather_elements(Draft& node);
void scatter_elements(Draft& node);

void reduce(Draft& node);
void along_axis(Draft& node);
void top_k(Draft& node);

void matmul(Draft& node);
void conv(Draft& node);
void conv_input_grad(Draft& node);
void conv_weight_grad(Draft& node);
void pool(Draft& node);
void max_pool_index(Draft& node);
void max_pool_grad(Draft& node);
void avg_pool_grad(Draft& node);

void norm(Draft& node);
void attention(Draft& node);
void step_with_one_state(Draft& node);
void step_with_two_states(Draft& node);

}  // namespace rules
}  // namespace backplane::core
