// Attention on any device. A workgroup has four queries of one head of keys, and goes through its
// split of the keys with one for each thread.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "attention.glsl"
#include "team.glsl"

CONSTANT(7) int DEPTH_QUADS = 16;  // Both are powers of two.
CONSTANT(8) int WIDTH_QUADS = 16;
CONSTANT(9) int IN_FLIGHT = 1;  // Loads that a thread starts before it needs the first.

const int SLICES = THREADS / WIDTH_QUADS;
shared vec4 queries[4 * DEPTH_QUADS];
shared vec4 exchange[THREADS];

void main() {
  const int thread = thread_index(), count = p.queries * p.group;
  int row = group_index();
  const int split = take(row, p.splits), first = 4 * take(row, divide_up(count, 4));
  const int kv_head = take(row, p.kv_heads);
  const ivec4 slots = min(first + ivec4(0, 1, 2, 3), count - 1);
  const ivec4 tokens = slots / p.group, heads = kv_head * p.group + slots - tokens * p.group;

  for (int i = thread; i < 4 * DEPTH_QUADS; i += THREADS) {
    const int d = i / 4 * 4;
    queries[i] = vec4(0);
    if (d < p.depth) {
      queries[i] = load_some(at[0], OFFSET(p.q_strides, row, heads[i % 4], tokens[i % 4]) + d, Q,
                             IS_VECTOR, p.depth - d);
    }
  }
  const int keys = length_of(row);
  const int end = min(horizon(tokens.w, keys), (split + 1) * p.split_length);
  const int column = thread % WIDTH_QUADS * 4, slice = thread / WIDTH_QUADS;
  barrier();

  vec4 top = vec4(-INFINITY), totals = vec4(0);
  mat4 sums = mat4(0);  // A column for each query.
  for (int start = split * p.split_length; start < end; start += THREADS) {
    const int key = start + thread;
    vec4 scores = vec4(0);
    for (int quad = 0; quad < DEPTH_QUADS; quad += IN_FLIGHT) {
      vec4 k[IN_FLIGHT];
      [[unroll]] for (int i = 0; i < IN_FLIGHT; ++i) {
        const int d = 4 * (quad + i), within = d < p.depth ? d : 0;
        k[i] = load_some(at[1], OFFSET(p.k_strides, row, kv_head, min(key, end - 1)) + within, KV,
                         IS_VECTOR, p.depth - within);
      }
      [[unroll]] for (int i = 0; i < IN_FLIGHT; ++i) {
        const int d = 4 * (quad + i);
        if (d < p.depth)
          scores += k[i] * mat4(queries[d], queries[d + 1], queries[d + 2], queries[d + 3]);
      }
    }
    [[unroll]] for (int i = 0; i < 4; ++i) {
      scores[i] =
          score_of(scores[i], row, heads[i], tokens[i], key, min(end, horizon(tokens[i], keys)));
    }
    const vec4 higher = max(top, team_max(scores, THREADS)), origin = origin_of(higher);
    const vec4 decay = exp(top - origin), powers = exp(scores - origin);
    top = higher;
    totals = totals * decay + powers;
    [[unroll]] for (int i = 0; i < 4; ++i) sums[i] *= decay[i];
    exchange[thread] = powers;
    barrier();
    for (int turn = 0; turn < WIDTH_QUADS && start + turn * SLICES < end; turn += IN_FLIGHT) {
      vec4 v[IN_FLIGHT];
      [[unroll]] for (int i = 0; i < IN_FLIGHT; ++i) {
        const int own = min(start + (turn + i) * SLICES + slice, end - 1),
                  within = column < p.width ? column : 0;
        v[i] = load_some(at[2], OFFSET(p.v_strides, row, kv_head, own) + within, KV, IS_VECTOR,
                         p.width - within);
      }
      [[unroll]] for (int i = 0; i < IN_FLIGHT; ++i) {
        const int own = (turn + i) * SLICES + slice;
        if (start + own < end) sums += outerProduct(v[i], exchange[own]);
      }
    }
    barrier();
  }
  totals = team_sum(totals, THREADS);

  for (int i = 0; i < min(4, count - first); ++i) {
    exchange[thread] = i < 2 ? (i == 0 ? sums[0] : sums[1]) : (i == 2 ? sums[2] : sums[3]);
    barrier();
    if (slice == 0 && column < p.width) {
      vec4 y = vec4(0);
      for (int other = 0; other < SLICES; ++other) y += exchange[other * WIDTH_QUADS + thread];
      deliver(row, heads[i], tokens[i], split, column, y, top[i], totals[i]);
    }
    barrier();
  }
}
