// The operators that only training uses.
#include <backplane/host/operators.hpp>
#include <cmath>

#include "conformance/case.hpp"

namespace backplane::conformance {
namespace {

void emit_all(Problem& p, bp_op op, Values operands, std::uint32_t outputs,
              const std::vector<Setting>& settings) {
  const Value first = node(op, operands, settings);
  for (std::uint32_t i = 0; i < outputs; ++i) p.graph.output(first.sibling(i));
}

/// Far from zero, a variance from the mean of the squares cancels.
Value norm_input(Problem& p, const Shape& shape) {
  const bool is_far = p.variant == 1 && bp_element_size(p.element) > 2;
  return p.input(is_far ? p.uniform({p.element, shape}, 998, 1002) : p.ordinary(shape));
}

void norm_of_batch(Problem& p, bp_op op) {
  const Shape channels{p.random.pick({1, 3, 8, 8, 24, 64, 72, 264})};
  Shape shape{p.random.between(2, 5), channels[0]};
  for (std::size_t more = p.random.below(4); more > 0; --more)
    shape.push_back(p.random.between(1, 5));
  std::vector<Value> operands{norm_input(p, shape)};
  if (op == BP_OP_BATCH_NORM_GRAD) operands.push_back(p.input(p.ordinary(shape)));
  for (int i = 0; i < 2; ++i) operands.push_back(p.operand(p.ordinary(channels)));
  if (op == BP_OP_BATCH_NORM_GRAD)
    operands.push_back(p.operand(p.uniform({p.element, channels}, 0.5, 2)));
  emit_all(p, op, operands, 3, {{BP_ATTR_EPSILON, p.random.pick({1e-5, 0.25})}});
}

void gradient_of_row_norm(Problem& p, bp_op op) {
  Shape shape;
  for (std::size_t more = p.random.below(3); more > 0; --more)
    shape.push_back(p.random.between(1, 5));
  shape.push_back(p.random.pick({5, 8, 40, 77, 256, 384, 776, 1032}));
  emit_all(p, op,
           {norm_input(p, shape), p.input(p.ordinary(shape)),
            p.operand(p.ordinary(Shape{shape.back()}))},
           op == BP_OP_LAYER_NORM_GRAD ? 3 : 2, {{BP_ATTR_EPSILON, p.random.pick({1e-5, 0.25})}});
}

void gradient_of_attention(Problem& p) {
  const std::int64_t batch = p.random.between(1, 2), heads = p.random.between(1, 2);
  const std::int64_t queries = p.variant == 1 ? 70 : p.random.extent(33);
  const std::int64_t keys = p.random.chance(0.4) ? queries : p.random.extent(65);
  const std::int64_t depth = p.random.pick({5, 8, 16, 32, 64, 64, 80});
  const std::int64_t width = p.random.chance(0.8) ? depth : p.random.extent(33);
  std::vector<Value> operands;
  for (const auto& [rows, columns] : {std::pair(queries, depth),
                                      {keys, depth},
                                      {keys, width},
                                      {queries, width},
                                      {queries, width}})
    operands.push_back(p.input(p.ordinary(Shape{batch, heads, rows, columns})));
  if (p.variant % 2 == 0) {
    Shape shape{batch, heads, queries, keys};
    for (std::int64_t& extent : shape) extent = p.random.chance(0.4) ? 1 : extent;
    operands.push_back(p.operand(p.sprinkle(p.ordinary(shape), {-INFINITY})));
  }
  emit_all(p, BP_OP_ATTENTION_GRAD, operands, 3, {{BP_ATTR_CAUSAL, p.random.chance(0.4)}});
}

}  // namespace

void training_problem(Problem& p, bp_op op) {
  if (op == BP_OP_BATCH_NORM || op == BP_OP_BATCH_NORM_GRAD) return norm_of_batch(p, op);
  if (op == BP_OP_ATTENTION_GRAD) return gradient_of_attention(p);
  if (op != BP_OP_GELU_GRAD) return gradient_of_row_norm(p, op);
  const Shape shape{p.random.extent(33), p.random.pick({1, 7, 8, 40})};
  emit_all(p, op, {p.input(p.uniform({p.element, shape}, -7, 7)), p.input(p.ordinary(shape))}, 1,
           {});
}

}  // namespace backplane::conformance
