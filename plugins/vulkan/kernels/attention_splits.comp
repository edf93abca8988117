// Joins what the splits of an attention have left in operand q.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "attention.glsl"

void main() {
  const int quads = divide_up(p.width, 4);
  int query = global_index();
  const int quad = take(query, quads);
  int row = query;
  const int token = take(row, p.queries), head = take(row, p.kv_heads * p.group);
  if (row >= p.batch) return;

  float top = -INFINITY, total = 0;
  vec4 sums = vec4(0);
  for (int split = 0; split < p.splits; ++split) {
    const int record = (query * p.splits + split) * (quads + 1);
    const vec4 own = load4(at[0], 4 * (record + quad), BP_F32),
               state = load4(at[0], 4 * (record + quads), BP_F32);
    const float higher = max(top, state.x);
    const vec2 weights = exp(vec2(top, state.x) - origin_of(vec4(higher)).x);
    sums = sums * weights.x + own * weights.y;
    total = total * weights.x + state.y * weights.y;
    top = higher;
  }
  store_some(at[6], OFFSET(p.y_strides, row, head, token) + 4 * quad, Y, IS_VECTOR,
             p.width - 4 * quad, normalized(sums, total));
}
