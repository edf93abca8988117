// Functions whose error counts relative to 1, for which the device's own exp is good enough.

vec4 rectified(vec4 x) { return mix(x, vec4(0), lessThan(x, vec4(0))); }

// Unlike min and max, these comparisons keep a NaN.
vec4 clamped(vec4 x, float low, float high) {
  x = mix(x, vec4(low), lessThan(x, vec4(low)));
  return mix(x, vec4(high), greaterThan(x, vec4(high)));
}

vec4 sigmoid(vec4 x) { return 1 / (1 + exp(-x)); }

vec4 hyperbolic_tangent(vec4 x) {
  const vec4 square = x * x;
  const vec4 near_zero = x + x * square * (-1.0 / 3 + square * (2.0 / 15 - square * (17.0 / 315)));
  return mix(1 - 2 / (1 + exp(2 * x)), near_zero, lessThan(square, vec4(0.04)));
}

// erfc(|x|), by formula 7.1.26 of Abramowitz and Stegun.
vec4 error_tail(vec4 x) {
  const vec4 t = 1 / (1 + 0.3275911 * abs(x));
  return exp(-x * x) * t *
         (0.254829592 +
          t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
}

vec4 error_function(vec4 x) {
  const vec4 square = x * x, tail = error_tail(x);
  const vec4 near_zero = 1.128379167 * x * (1 + square * (-1.0 / 3 + square * (0.1 - square / 42)));
  return mix(mix(1 - tail, tail - 1, lessThan(x, vec4(0))), near_zero,
             lessThan(square, vec4(0.06)));
}

vec4 gelu(vec4 x) {
  const vec4 tail = 0.5 * error_tail(0.7071067812 * x);
  return x * mix(1 - tail, tail, lessThan(x, vec4(0)));
}

vec4 gelu_tanh(vec4 x) { return x * sigmoid(x * (1.595769122 + 0.07135481627 * x * x)); }

// Within 3e-5 of GELU, in half the instructions.
vec4 gelu_fitted(vec4 x) {
  const vec4 square = min(x * x, 49);
  return x / (1 + exp2(x * (-2.301121339 + square * (-0.106775724 + square * 0.001014263))));
}

vec4 activate(vec4 x, uint activation, ActivationParameters with) {
  if (activation == 0) return x;
  const uint kind = activation & ~activation_gate;
  vec4 y = x * with.slope + with.shift;
  if (kind == activation_relu) y = rectified(y);
  if (kind == activation_clamp) y = clamped(y, with.low, with.high);
  if (kind == activation_sigmoid) y = sigmoid(y);
  if (kind == activation_tanh) y = hyperbolic_tangent(y);
  if (kind == activation_gelu) y = gelu(y);
  if (kind == activation_gelu_tanh) y = gelu_tanh(y);
  if (kind == activation_gelu_fitted) y = gelu_fitted(y);
  return kind == activation ? y : x * y;
}
