// Flash attention in float16 on cooperative matrices. Each subgroup has one matrix's rows of
// queries, and all share a tile of keys and one of values. Scores go through shared memory for the
// softmax, in which a thread has a part of one query's.
#version 460
#extension GL_GOOGLE_include_directive : require
#define FIRST_MATRIX_CONSTANT 7
#include "common.glsl"
#include "matrices.glsl"
#include "attention.glsl"

CONSTANT(10) int DEPTH = 64;  // Both are padded to whole matrices.
CONSTANT(11) int WIDTH = 64;
CONSTANT(12) int TILE_KEYS = 64;
// Whether a subgroup passes over keys that it has no use for. Lavapipe counts a subgroup's barrier
// as the workgroup's, and would lose step.
CONSTANT(13) bool SKIPS = true;
CONSTANT(14) int SHARED_RUNS = 1;

const int TILE_QUERIES = THREADS / SUBGROUP * MATRIX_M;
const int PARTS = SUBGROUP / MATRIX_M, OWN_QUADS = TILE_KEYS / PARTS / 4;
const int K_RUNS = DEPTH / 8, V_RUNS = WIDTH / 8, K_PITCH = K_RUNS + 1, V_PITCH = V_RUNS + 1;
const int SCORE_PITCH = TILE_KEYS / 4 + 1, POWER_PITCH = TILE_KEYS / 8 + 1,
          SUMS_PITCH = MATRIX_N / 4 + 1;
const int V_TILE = TILE_KEYS * K_PITCH, STRIPS = V_TILE + TILE_KEYS * V_PITCH;
const int STRIP =
    MATRIX_M * (SCORE_PITCH > POWER_PITCH + SUMS_PITCH ? SCORE_PITCH : POWER_PITCH + SUMS_PITCH);

shared uvec4 tiles[SHARED_RUNS];

// Zeros past the end of the tokens, or of a head.
uvec4 fetch_run(uint64_t base, int start, int stride, int token, int end, int run, int extent) {
  uvec4 bits = uvec4(0);
  if (token < end && 8 * run < extent)
    bits = Word4(address_of(base, start + token * stride + 8 * run, 2)).value;
  return bits;
}

uvec4 k_runs[(TILE_KEYS * K_RUNS + THREADS - 1) / THREADS],
    v_runs[(TILE_KEYS * V_RUNS + THREADS - 1) / THREADS];

void fetch(int row, int kv_head, int first, int end) {
  EACH_RUN(TILE_KEYS, K_RUNS,
           k_runs[i] = fetch_run(at[1], OFFSET(p.k_strides, row, kv_head, 0), p.k_strides[2],
                                 first + line, end, run, p.depth))
  EACH_RUN(TILE_KEYS, V_RUNS,
           v_runs[i] = fetch_run(at[2], OFFSET(p.v_strides, row, kv_head, 0), p.v_strides[2],
                                 first + line, end, run, p.width))
}

float across_parts(float x, bool is_max) {
  [[unroll]] for (int apart = MATRIX_M; apart < SUBGROUP; apart *= 2) {
    const float other = subgroupShuffleXor(x, uint(apart));
    x = is_max ? max(x, other) : x + other;
  }
  return x;
}

void main() {
  int row = group_index();
  const int first_query = TILE_QUERIES * take(row, divide_up(p.queries, TILE_QUERIES));
  const int head = take(row, p.kv_heads * p.group), kv_head = head / p.group;
  const int line = int(gl_SubgroupInvocationID % uint(MATRIX_M)),
            part = int(gl_SubgroupInvocationID / uint(MATRIX_M));
  const int first_line = int(gl_SubgroupID) * MATRIX_M,
            query = min(first_query + first_line + line, p.queries - 1);
  const int keys = length_of(row), own_end = horizon(query, keys);
  const int end = horizon(min(first_query + TILE_QUERIES, p.queries) - 1, keys);
  const int subgroup_end = first_query + first_line < p.queries
                               ? horizon(first_query + first_line + MATRIX_M - 1, keys)
                               : 0;
  const int strip = STRIPS + int(gl_SubgroupID) * STRIP, factors = strip + MATRIX_M * POWER_PITCH;

  fetch(row, kv_head, 0, end);
  EACH_RUN(TILE_QUERIES, K_RUNS,
           tiles[line * K_PITCH + run] =
               fetch_run(at[0], OFFSET(p.q_strides, row, head, 0), p.q_strides[2],
                         first_query + line, p.queries, run, p.depth))
  barrier();
  MatrixA q[DEPTH / MATRIX_K];
  [[unroll]] for (int d = 0; d < DEPTH / MATRIX_K; ++d) {
    coopMatLoad(q[d], tiles, first_line * K_PITCH + d * MATRIX_K / 8, K_PITCH, BY_ROWS);
  }
  Sums sums[WIDTH / MATRIX_N];
  [[unroll]] for (int j = 0; j < WIDTH / MATRIX_N; ++j) sums[j] = Sums(0);
  float top = -INFINITY, total = 0;

  [[dont_unroll]] for (int start = 0; start < end; start += TILE_KEYS) {
    barrier();
    EACH_RUN(TILE_KEYS, K_RUNS, tiles[line * K_PITCH + run] = k_runs[i])
    EACH_RUN(TILE_KEYS, V_RUNS, tiles[V_TILE + line * V_PITCH + run] = v_runs[i])
    fetch(row, kv_head, start + TILE_KEYS, end);
    barrier();
    if (SKIPS && start >= subgroup_end) continue;

    [[unroll]] for (int j = 0; j < TILE_KEYS; j += MATRIX_N) {
      Sums products = Sums(0);
      [[unroll]] for (int d = 0; d < DEPTH / MATRIX_K; ++d) {
        MatrixB k;
        coopMatLoad(k, tiles, j * K_PITCH + d * MATRIX_K / 8, K_PITCH, BY_COLUMNS);
        products = coopMatMulAdd(q[d], k, products);
      }
      coopMatStore(products, tiles, strip + j / 4, SCORE_PITCH, BY_ROWS);
    }
    subgroup_sync();

    vec4 scores[OWN_QUADS], highest = vec4(top);
    [[unroll]] for (int i = 0; i < OWN_QUADS; ++i) {
      const int quad = part * OWN_QUADS + i;
      scores[i] = uintBitsToFloat(tiles[strip + line * SCORE_PITCH + quad]);
      [[unroll]] for (int lane = 0; lane < 4; ++lane) {
        scores[i][lane] =
            score_of(scores[i][lane], row, head, query, start + 4 * quad + lane, own_end);
      }
      highest = max(highest, scores[i]);
    }
    const float higher =
        across_parts(max(max(highest.x, highest.y), max(highest.z, highest.w)), true);
    const float origin = origin_of(vec4(higher)).x, decay = exp(top - origin);
    top = higher;
    subgroup_sync();

    vec4 added = vec4(0);
    [[unroll]] for (int i = 0; i < OWN_QUADS; i += 2) {
      const vec4 low = exp(scores[i] - origin), high = exp(scores[i + 1] - origin);
      added += low + high;
      tiles[strip + line * POWER_PITCH + (part * OWN_QUADS + i) / 2] =
          uvec4(pack_halves(low), pack_halves(high));
    }
    total = total * decay + (added.x + added.y) + (added.z + added.w);
    // A matrix can be scaled row by row only with another one.
    for (int quad = part; quad < MATRIX_N / 4; quad += PARTS) {
      tiles[factors + line * SUMS_PITCH + quad] = uvec4(floatBitsToUint(decay));
    }
    subgroup_sync();

    Sums decays;
    coopMatLoad(decays, tiles, factors, SUMS_PITCH, BY_ROWS);
    [[unroll]] for (int j = 0; j < WIDTH / MATRIX_N; ++j) sums[j] = sums[j] * decays;
    [[unroll]] for (int i = 0; i < TILE_KEYS; i += MATRIX_K) {
      MatrixA powers;
      coopMatLoad(powers, tiles, strip + i / 8, POWER_PITCH, BY_ROWS);
      [[unroll]] for (int j = 0; j < WIDTH / MATRIX_N; ++j) {
        MatrixB v;
        coopMatLoad(v, tiles, V_TILE + i * V_PITCH + j * MATRIX_N / 8, V_PITCH, BY_ROWS);
        sums[j] = coopMatMulAdd(powers, v, sums[j]);
      }
    }
  }

  total = across_parts(total, false);
  [[unroll]] for (int j = 0; j < WIDTH / MATRIX_N; ++j) {
    subgroup_sync();
    coopMatStore(sums[j], tiles, strip, SUMS_PITCH, BY_ROWS);
    subgroup_sync();
    for (int quad = part; quad < MATRIX_N / 4; quad += PARTS) {
      const int column = j * MATRIX_N + 4 * quad;
      if (first_query + first_line + line >= p.queries || column >= p.width) continue;
      store4(at[6], OFFSET(p.y_strides, row, head, query) + column, Y,
             normalized(uintBitsToFloat(tiles[strip + line * SUMS_PITCH + quad]), total));
    }
  }
}
