#include "passes/triangles.hpp"

namespace backplane::nn {
namespace {

constexpr std::int64_t longest_line = 1 << 18;
constexpr int max_triangle_steps = 256;

/// start + down row + across column.
struct Plane {
  double start, down, across;
};

class TriangleFinder {
 public:
  explicit TriangleFinder(Rewriter& rewriter) : rewriter_(rewriter) {}

  std::optional<Triangles> find(Expr expr) {
    if (++steps_ > max_triangle_steps) return {};
    expr = without_views(expr);
    if (const std::optional<Plane> flat = line(expr); flat && flat->down == 0 && flat->across == 0)
      return Triangles{flat->start, flat->start};
    if (expr.op() == 0 || bp_op_is_elementwise(expr.op()) == 0) return {};
    if (expr.is(BP_OP_LESS) || expr.is(BP_OP_LESS_EQUAL)) {
      if (const std::optional<Triangles> found = compare(expr)) return found;
    }
    std::vector<Expr> lower, upper;
    for (std::size_t i = 0; i < expr.arity(); ++i) {
      const std::optional<Triangles> operand = find(expr[i]);
      if (!operand) return {};
      lower.push_back(rewriter_.scalar(expr[i].element(), operand->lower));
      upper.push_back(rewriter_.scalar(expr[i].element(), operand->upper));
    }
    const auto first = rewriter_.add_like(expr, lower).uniform(),
               second = rewriter_.add_like(expr, upper).uniform();
    return first && second ? std::optional(Triangles{*first, *second}) : std::nullopt;
  }

 private:
  static std::int64_t extent(Expr expr, std::size_t from_last) {
    return from_last < expr.rank() ? expr.shape()[expr.rank() - 1 - from_last] : 1;
  }

  static Expr without_views(Expr expr) {
    const bool keeps = expr.is(BP_OP_BROADCAST) ||
                       (expr.is(BP_OP_RESHAPE) && extent(expr, 0) == extent(expr[0], 0) &&
                        extent(expr, 1) == extent(expr[0], 1));
    return keeps ? without_views(expr[0]) : expr;
  }

  /// For rows or columns that are all alike, and rise evenly.
  std::optional<Plane> line(Expr expr) {
    if (const std::optional<double> value = expr.uniform()) return Plane{*value, 0, 0};
    const std::int64_t rows = extent(expr, 1), columns = extent(expr, 0);
    const Tensor values =
        rows > 1 && columns > 1 ? Tensor() : rewriter_.evaluate(expr, longest_line);
    if (!values || values.count() == 0) return {};
    const double start = values.real(0), step = rows * columns > 1 ? values.real(1) - start : 0;
    for (std::int64_t i = 0; i < values.count(); ++i) {
      if (values.real(i) != start + step * static_cast<double>(i % (rows * columns))) return {};
    }
    return Plane{start, rows > 1 ? step : 0, columns > 1 ? step : 0};
  }

  /// Only of int64, in which the positions' arithmetic is exact.
  std::optional<Plane> plane(Expr expr) {
    if (++steps_ > max_triangle_steps || expr.element() != BP_I64) return {};
    expr = without_views(expr);
    if (const std::optional<Plane> found = line(expr))
      return std::abs(found->start) + std::abs(found->down + found->across) < 0x1p30 ? found
                                                                                     : std::nullopt;
    return expr.is(BP_OP_ADD) || expr.is(BP_OP_SUB) ? combined(expr, expr.is(BP_OP_ADD) ? 1 : -1)
                                                    : std::nullopt;
  }
  std::optional<Plane> combined(Expr expr, double sign) {
    const std::optional<Plane> a = plane(expr[0]), b = a ? plane(expr[1]) : std::nullopt;
    if (!a || !b) return {};
    return Plane{a->start + sign * b->start, a->down + sign * b->down,
                 a->across + sign * b->across};
  }

  /// If the difference of the two sides grows away from the diagonal, and the answer turns there.
  std::optional<Triangles> compare(Expr expr) {
    const std::optional<Plane> difference = combined(expr, -1);
    if (!difference || difference->down != -difference->across) return {};
    const auto holds = [&](double value) { return expr.is(BP_OP_LESS) ? value < 0 : value <= 0; };
    const bool lower = holds(difference->start),
               upper = holds(difference->start + difference->across);
    if (lower == upper) return {};
    return Triangles{lower ? 1.0 : 0.0, upper ? 1.0 : 0.0};
  }

  Rewriter& rewriter_;
  int steps_ = 0;
};

}  // namespace

std::optional<Triangles> triangles_of(Rewriter& rewriter, Expr matrices) {
  return TriangleFinder(rewriter).find(matrices);
}

}  // namespace backplane::nn
