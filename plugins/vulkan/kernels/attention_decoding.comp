// Attention for so few queries that its time is all latency. A workgroup has one query, and each
// team in it has keys of its own, whose keys and values it reads at the same time.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "attention.glsl"
#include "team.glsl"

CONSTANT(7) int TEAM = 16;  // A thread has four elements of a head.
CONSTANT(8) int QUADS_OF_KEYS = 2;

const int TEAMS = THREADS / TEAM, TURN = 4 * QUADS_OF_KEYS * TEAMS;
shared vec4 team_sums[THREADS];
shared vec2 team_states[TEAMS];

void main() {
  const int thread = thread_index(), team = thread / TEAM, column = thread % TEAM * 4;
  int row = group_index();
  const int split = take(row, p.splits), token = take(row, p.queries),
            head = take(row, p.kv_heads * p.group);
  // A thread past the end of a head reads its start, to no effect.
  const int k_column = column < p.depth ? column : 0, v_column = column < p.width ? column : 0;
  const int k_start = OFFSET(p.k_strides, row, head / p.group, 0) + k_column;
  const int v_start = OFFSET(p.v_strides, row, head / p.group, 0) + v_column;
  const vec4 q = load_some(at[0], OFFSET(p.q_strides, row, head, token) + k_column, Q, IS_VECTOR,
                           p.depth - k_column);
  const int end = min(horizon(token, length_of(row)), (split + 1) * p.split_length);

  float top = -INFINITY, total = 0;
  vec4 sums = vec4(0);
  for (int start = split * p.split_length; start < end; start += TURN) {
    mat4 k[QUADS_OF_KEYS], v[QUADS_OF_KEYS];  // A column for each key.
    [[unroll]] for (int i = 0; i < 4 * QUADS_OF_KEYS; ++i) {
      const int key = min(start + i * TEAMS + team, end - 1);
      k[i / 4][i % 4] =
          load_some(at[1], k_start + key * p.k_strides[2], KV, IS_VECTOR, p.depth - k_column);
      v[i / 4][i % 4] =
          load_some(at[2], v_start + key * p.v_strides[2], KV, IS_VECTOR, p.width - v_column);
    }
    [[unroll]] for (int quad = 0; quad < QUADS_OF_KEYS; ++quad) {
      vec4 scores = team_sum(column < p.depth ? q * k[quad] : vec4(0), TEAM);
      [[unroll]] for (int i = 0; i < 4; ++i) {
        scores[i] =
            score_of(scores[i], row, head, token, start + (4 * quad + i) * TEAMS + team, end);
      }
      const float higher = max(top, lane_max(scores)), origin = origin_of(vec4(higher)).x;
      const float decay = exp(top - origin);
      const vec4 powers = exp(scores - origin);
      total = total * decay + lane_sum(powers);
      sums = sums * decay + v[quad] * powers;
      top = higher;
    }
  }

  team_sums[thread] = sums;
  if (column == 0) team_states[team] = vec2(top, total);
  barrier();
  if (team != 0 || column >= p.width) return;
  for (int other = 1; other < TEAMS; ++other) top = max(top, team_states[other].x);
  total = 0;
  sums = vec4(0);
  for (int other = 0; other < TEAMS; ++other) {
    const float weight = exp(team_states[other].x - origin_of(vec4(top)).x);
    total += weight * team_states[other].y;
    sums += weight * team_sums[other * TEAM + thread];
  }
  deliver(row, head, token, split, column, sums, top, total);
}
