#include "onnx/operators/common.hpp"
#include "onnx/tensor_proto.hpp"

namespace backplane::nn {
namespace {

template <bp_op op>
Value unary(const Site& site) {
  return node(op, {site.input()});
}

template <bp_op op>
Value binary(const Site& site) {
  return node(op, {site.input(0), site.input(1)});
}

template <bp_op op>
Value swapped(const Site& site) {
  return node(op, {site.input(1), site.input(0)});
}

template <bp_op op>
Value variadic(const Site& site) {
  Value result = site.input(0);
  for (std::size_t i = 1; i < site.input_count(); ++i) result = node(op, {result, site.input(i)});
  return result;
}

Value lower_mean(const Site& site) {
  Value total = widened(site.input(0));
  for (std::size_t i = 1; i < site.input_count(); ++i) total = total + widened(site.input(i));
  return cast(total / static_cast<double>(site.input_count()), site.input().element());
}

Value lower_pow(const Site& site) {
  const Value base = site.input(0);
  const Value exponent = site.input(1);
  bp_element common = base.element();
  if (exponent.element() != common) {
    common = !is_float(common) && is_float(exponent.element()) ? bp_element{BP_F64}
                                                               : widened(base).element();
  }
  return cast(node(BP_OP_POW, {cast(base, common), cast(exponent, common)}), base.element());
}

Value lower_mod(const Site& site) {
  const Value divisor = site.input(1);
  const Value rest = node(BP_OP_REM, {site.input(0), divisor});
  if (site.flag("fmod") || rest.element() == BP_U8) return rest;
  const Value has_divisors_sign = node(BP_OP_OR, {equal(rest, scalar_like(rest, 0)),
                                                  equal(is_negative(rest), is_negative(divisor))});
  return where(has_divisors_sign, rest, rest + divisor);
}

Value lower_is_inf(const Site& site) {
  const Value x = site.input();
  const auto is = [&](const char* attribute, double value) {
    return site.flag(attribute, true) ? equal(x, scalar_like(x, value))
                                      : site.graph().fill({BP_BOOL, x.shape()}, 0);
  };
  return node(BP_OP_OR, {is("detect_positive", infinity), is("detect_negative", -infinity)});
}

Value lower_clip(const Site& site) {
  Value x = site.input();
  const auto bound = [&](bp_op op, const char* attribute, std::size_t position) {
    if (site.opset() < 11 && site.has(attribute)) {
      x = node(op, {x, scalar_like(x, site.real(attribute))});
    } else if (site.has_input(position)) {
      x = node(op, {x, reshape(site.input(position), {})});
    }
  };
  bound(BP_OP_MAX, "min", 1);
  bound(BP_OP_MIN, "max", 2);
  return x;
}

Value hard_sigmoid(Value x, double alpha, double beta) {
  return minimum(maximum(x * alpha + beta, scalar_like(x, 0)), scalar_like(x, 1));
}

/// The side that a `where` leaves aside is kept finite here and below, for its gradient's sake.
Value exponential_unit(Value x, double alpha, double width = 1) {
  const Value curve = node(BP_OP_EXPM1, {minimum(x, scalar_like(x, 0)) / width}) * alpha;
  return where(less_than(scalar_like(x, 0), x), x, curve);
}

Value softplus(Value x) {
  const Value wide = widened(x);
  // From here on the result equals x, even in float64.
  const Value threshold = scalar_like(wide, 37);
  const Value curve = node(BP_OP_LOG1P, {exp(minimum(wide, threshold))});
  return cast(where(less_than(threshold, wide), wide, curve), x.element());
}

Value leaky(Value x, Value slope) { return where(is_negative(x), x * slope, x); }

Value lower_cast(const Site& site) {
  return cast(site.input(), element_from_onnx(site.integer("to")));
}

Value lower_dropout(const Site& site) {
  const bool is_training = site.has_input(2) && site.known_scalar(2).integer(0) != 0;
  if (is_training && (!site.has_input(1) || site.known_scalar(1).real(0) != 0)) {
    fail(BP_UNSUPPORTED, "a session drops nothing at random; export the model in evaluation mode");
  }
  const TensorType type = site.input().type();
  if (site.wants_output(1)) {
    site.set_output(
        1,
        site.graph().fill({site.opset() < 10 ? type.element : bp_element{BP_BOOL}, type.shape}, 1));
  }
  return site.input();
}

constexpr Operator elementwise_table[] = {
    {"Add", binary<BP_OP_ADD>, 7},
    {"Sub", binary<BP_OP_SUB>, 7},
    {"Mul", binary<BP_OP_MUL>, 7},
    {"Div", binary<BP_OP_DIV>, 7},
    {"Pow", lower_pow, 7},
    {"Mod", lower_mod},
    {"Sum", variadic<BP_OP_ADD>},
    {"Max", variadic<BP_OP_MAX>},
    {"Min", variadic<BP_OP_MIN>},
    {"Mean", lower_mean},
    {"Clip", lower_clip},

    {"Equal", binary<BP_OP_EQUAL>, 7},
    {"Less", binary<BP_OP_LESS>, 7},
    {"LessOrEqual", binary<BP_OP_LESS_EQUAL>},
    {"Greater", swapped<BP_OP_LESS>, 7},
    {"GreaterOrEqual", swapped<BP_OP_LESS_EQUAL>},
    {"Not", unary<BP_OP_NOT>},
    {"And", binary<BP_OP_AND>, 7},
    {"Or", binary<BP_OP_OR>, 7},
    {"Xor", [](const Site& s) { return logical_not(equal(s.input(0), s.input(1))); }, 7},
    {"IsNaN", [](const Site& s) { return logical_not(equal(s.input(), s.input())); }},
    {"IsInf", lower_is_inf},
    {"Where", [](const Site& s) { return where(s.input(0), s.input(1), s.input(2)); }},

    {"Identity", [](const Site& s) { return s.input(); }},
    {"Dropout", lower_dropout, 7},
    {"Cast", lower_cast, 6},
    {"CastLike", [](const Site& s) { return cast(s.input(0), s.input(1).element()); }},

    {"Abs", unary<BP_OP_ABS>},
    {"Neg", unary<BP_OP_NEG>},
    {"Sign", unary<BP_OP_SIGN>},
    {"Floor", unary<BP_OP_FLOOR>},
    {"Ceil", unary<BP_OP_CEIL>},
    {"Round", unary<BP_OP_ROUND>},
    {"Reciprocal", [](const Site& s) { return 1.0 / s.input(); }},
    {"Sqrt", unary<BP_OP_SQRT>},
    {"Exp", unary<BP_OP_EXP>},
    {"Log", unary<BP_OP_LOG>},
    {"Erf", unary<BP_OP_ERF>},
    {"Sin", unary<BP_OP_SIN>},
    {"Cos", unary<BP_OP_COS>},
    {"Tan", unary<BP_OP_TAN>},
    {"Asin", unary<BP_OP_ASIN>},
    {"Acos", unary<BP_OP_ACOS>},
    {"Atan", unary<BP_OP_ATAN>},
    {"Sinh", unary<BP_OP_SINH>},
    {"Cosh", unary<BP_OP_COSH>},
    {"Tanh", unary<BP_OP_TANH>},
    {"Asinh", unary<BP_OP_ASINH>},
    {"Acosh", unary<BP_OP_ACOSH>},
    {"Atanh", unary<BP_OP_ATANH>},

    {"Relu", unary<BP_OP_RELU>},
    {"Sigmoid", unary<BP_OP_SIGMOID>},
    {"Gelu",
     [](const Site& s) {
       const bool is_exact = s.choice("approximate", {"none", "tanh"}) == 0;
       return node(is_exact ? BP_OP_GELU : BP_OP_GELU_TANH, {s.input()});
     }},
    {"LeakyRelu",
     [](const Site& s) {
       return leaky(s.input(), scalar_like(s.input(), s.real("alpha", 0.01F)));
     }},
    {"PRelu", [](const Site& s) { return leaky(s.input(0), s.input(1)); }, 7},
    {"Elu", [](const Site& s) { return exponential_unit(s.input(), s.real("alpha", 1)); }},
    {"Celu",
     [](const Site& s) {
       return exponential_unit(s.input(), s.real("alpha", 1), s.real("alpha", 1));
     }},
    {"Selu",
     [](const Site& s) {
       return exponential_unit(s.input(), s.real("alpha", 1.67326319F)) *
              s.real("gamma", 1.05070102F);
     },
     6},
    {"HardSigmoid",
     [](const Site& s) {
       return hard_sigmoid(s.input(), s.real("alpha", 0.2F), s.real("beta", 0.5));
     }},
    {"HardSwish", [](const Site& s) { return s.input() * hard_sigmoid(s.input(), 1.0 / 6, 0.5); }},
    {"Softplus", [](const Site& s) { return softplus(s.input()); }},
    {"Softsign", [](const Site& s) { return s.input() / (absolute(s.input()) + 1); }},
    {"Mish", [](const Site& s) { return s.input() * tanh(softplus(s.input())); }},
};

}  // namespace

Operators elementwise_operators() { return {elementwise_table, std::size(elementwise_table)}; }

}  // namespace backplane::nn
