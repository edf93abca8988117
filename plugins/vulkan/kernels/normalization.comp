// Softmax and the norms, on dense rows. Operands: x, scale, bias, y.
#version 460
#extension GL_GOOGLE_include_directive : require
#define FUNCTIONS
#include "common.glsl"
#include "math.glsl"
#include "team.glsl"

PARAMETERS(NormalizationParameters);
CONSTANT(0) uint OP = BP_OP_SOFTMAX;
CONSTANT(1) uint X = BP_F32;
CONSTANT(2) uint SCALE = 0;
CONSTANT(3) uint BIAS = 0;
CONSTANT(4) uint Y = BP_F32;
CONSTANT(5) bool IS_VECTOR = false;
CONSTANT(6) int TEAM = 1;
CONSTANT(7) int HELD = 0;  // The quads of a thread, if it keeps them in registers.

int start;

vec4 with_rest(vec4 x, int i, float rest) {
  return IS_VECTOR ? x : mix(vec4(rest), x, lessThan(i + ivec4(0, 1, 2, 3), ivec4(p.row_length)));
}

vec4 held[HELD + 1];

vec4 fetch(int i) { return load_some(at[0], start + i, X, IS_VECTOR, p.row_length - i); }

vec4 quad(int turn, int i, float rest) {
  return with_rest(HELD > 0 ? held[turn] : fetch(i), i, rest);
}

#define EACH_QUAD                                              \
  [[unroll]] for (int turn = 0, i = thread_index() % TEAM * 4; \
                  HELD > 0 ? turn < HELD : i < p.row_length;   \
                  ++turn, i += TEAM * 4) if (i < p.row_length)

void main() {
  const int row = group_index() * (THREADS / TEAM) + thread_index() / TEAM;
  start = min(row, p.rows - 1) * p.row_length;
  const bool is_softmax = OP == BP_OP_SOFTMAX || OP == BP_OP_LOG_SOFTMAX;

  [[unroll]] for (int turn = 0; turn < HELD; ++turn) {
    const int i = (turn * TEAM + thread_index() % TEAM) * 4;
    held[turn] = fetch(i < p.row_length ? i : 0);
  }

  float centre = 0;
  if (is_softmax) {
    vec4 top = vec4(-INFINITY);
    EACH_QUAD top = max(top, quad(turn, i, -INFINITY));
    centre = team_max(vec4(lane_max(top)), TEAM).x;
  } else if (OP == BP_OP_LAYER_NORM) {
    vec4 sums = vec4(0);
    EACH_QUAD sums += quad(turn, i, 0);
    centre = team_sum(vec4(lane_sum(sums)), TEAM).x / p.row_length;
  }

  // In a logarithm's sum, the largest element's 1 would swallow the small terms.
  vec4 sums = vec4(0), ones = vec4(0);
  EACH_QUAD {
    const vec4 x = quad(turn, i, 0) - centre;
    vec4 term = with_rest(is_softmax ? exp(x) : x * x, i, 0);
    if (OP == BP_OP_LOG_SOFTMAX) {
      ones += with_rest(vec4(equal(x, vec4(0))), i, 0);
      term = mix(term, vec4(0), equal(x, vec4(0)));
    }
    sums += term;
  }
  const vec2 total = team_sum(vec4(lane_sum(sums), lane_sum(ones), 0, 0), TEAM).xy;
  if (row >= p.rows) return;

  precise float others = total.x + (total.y - 1);
  const float factor = OP == BP_OP_LOG_SOFTMAX ? log_one_plus(vec4(others)).x
                       : is_softmax            ? 1 / total.x
                                               : inversesqrt(total.x / p.row_length + p.epsilon);
  EACH_QUAD {
    const int count = p.row_length - i;
    precise vec4 x = quad(turn, i, 0) - centre;
    vec4 y = OP == BP_OP_LOG_SOFTMAX ? x - factor : (is_softmax ? exp(x) : x) * factor;
    if (SCALE != 0) y *= load_some(at[1], i, SCALE, IS_VECTOR, count);
    if (BIAS != 0) y += load_some(at[2], i, BIAS, IS_VECTOR, count);
    store_some(at[3], start + i, Y, IS_VECTOR, count, y);
  }
}
