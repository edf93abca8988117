#pragma once

#include <vector>

#include "kernels/kernels.hpp"
#include "planner/schedule.hpp"

namespace backplane::cpu {

class Formula;

/// A value in a formula.
struct Term {
  Formula* formula;
  std::size_t slot;
};

/// Elementwise work of one shape, on any types and layouts, that becomes a single step. The step
/// takes a block of a few hundred elements at a time through all the operators, so values in
/// between never leave the first-level cache.
class Formula {
 public:
  Formula(Schedule& schedule, const Shape& shape) : schedule_(schedule), shape_(shape) {}

  /// Broadcasts the view to the formula's shape.
  Term load(const View& view);
  /// In the type that `like` is computed in.
  Term number(double value, Term like);
  /// Half-precision results stay in float32 until they are cast or stored.
  Term apply(bp_op op, Span<const Term> operands);
  Term cast(Term term, bp_element element);
  void store(Term term, const View& target);

  /// How many more operators are sure to fit. With its loads and casts, one takes eight slots at
  /// most, and half of all slots are left for the casts of results.
  std::size_t room() const {
    return (most_slots / 2 - std::min(slots_.size(), most_slots / 2)) / 8;
  }
  /// The layout for results: that of the first operand that is least broadcast.
  Shape order() const;

  void emit(const char* label);

 private:
  static constexpr std::size_t most_slots = 128;

  /// Loaded from a view, or else computed by a map.
  struct Slot {
    bp_element element;
    View view = {};
    Map map = nullptr;
    std::size_t operands[3] = {};
  };
  struct Result {
    std::size_t slot;
    View target;
  };
  class Sweep;

  Term add(const Slot& slot);

  Schedule& schedule_;
  Shape shape_;
  std::vector<Slot> slots_;
  std::vector<Result> results_;
};

inline Term operator+(Term a, Term b) { return a.formula->apply(BP_OP_ADD, {a, b}); }
inline Term operator-(Term a, Term b) { return a.formula->apply(BP_OP_SUB, {a, b}); }
inline Term operator*(Term a, Term b) { return a.formula->apply(BP_OP_MUL, {a, b}); }
inline Term operator/(Term a, Term b) { return a.formula->apply(BP_OP_DIV, {a, b}); }
inline Term operator+(Term a, double b) { return a + a.formula->number(b, a); }
inline Term operator-(double a, Term b) { return b.formula->number(a, b) - b; }
inline Term operator*(double a, Term b) { return b.formula->number(a, b) * b; }
inline Term sqrt(Term x) { return x.formula->apply(BP_OP_SQRT, {x}); }

}  // namespace backplane::cpu
