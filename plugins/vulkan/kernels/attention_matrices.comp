// Flash attention in float16 on cooperative matrices. Each subgroup has a BLOCK of matrices of
// queries, and all share a tile of keys and one of values. The scores stay in their matrices. Which
// of their elements a thread holds is up to the driver, so it is found by loading numbered ones.
#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_shader_subgroup_vote : require
#define FIRST_MATRIX_CONSTANT 7
#include "common.glsl"
#include "matrices.glsl"
#include "attention.glsl"

CONSTANT(10) int DEPTH = 64;  // Both are padded to whole matrices.
CONSTANT(11) int WIDTH = 64;  // Wider values are shared among several workgroups.
CONSTANT(12) int TILE_KEYS = 64;
CONSTANT(13) int BLOCK = 1;
// Whether a subgroup passes over work that it has no use for. Lavapipe counts a subgroup's barrier
// as the workgroup's, and would lose step.
CONSTANT(14) bool SKIPS = true;
CONSTANT(15) int SHARED_RUNS = 1;

const int OWN_QUERIES = BLOCK * MATRIX_M, TILE_QUERIES = THREADS / SUBGROUP * OWN_QUERIES;
const int STEPS = DEPTH / MATRIX_K, SCORES = TILE_KEYS / MATRIX_N, SUMS = WIDTH / MATRIX_N;
const int K_RUNS = DEPTH / 8, V_RUNS = WIDTH / 8, K_PITCH = K_RUNS + 1, V_PITCH = V_RUNS + 1;
// Shared memory has the numbered matrices, a strip for each subgroup, and then the tiles.
const int QUADS = MATRIX_N / 4, STRIP_PITCH = MATRIX_K / 4 + 1, STRIP = MATRIX_M * STRIP_PITCH;
const int K_TILE = (2 + THREADS / SUBGROUP) * STRIP, V_TILE = K_TILE + TILE_KEYS * K_PITCH;

// Without a mask, whose values may be the largest floats, scores are taken to the base of two.
#define UNIT (MASK == 0 ? 1.442695041 : 1)
#define POWER(x) (MASK == 0 ? exp2(x) : exp(x))
// What is subtracted from a query's scores is raised only when one exceeds it by this much.
const float SLACK = 8;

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

void fetch(int row, int kv_head, int column, int first, int end) {
  EACH_RUN(TILE_KEYS, K_RUNS,
           k_runs[i] = fetch_run(at[1], OFFSET(p.k_strides, row, kv_head, 0), p.k_strides[2],
                                 first + line, end, run, p.depth))
  EACH_RUN(TILE_KEYS, V_RUNS,
           v_runs[i] = fetch_run(at[2], OFFSET(p.v_strides, row, kv_head, 0) + column,
                                 p.v_strides[2], first + line, end, run, p.width - column))
}

#define EACH(counter, count) [[unroll]] for (int counter = 0; counter < count; ++counter)
#define STRIP_START ((2 + int(gl_SubgroupID)) * STRIP)

// Each element is 16 times its row, plus its column.
void number_matrices() {
  for (int slot = thread_index(); slot < STRIP; slot += THREADS) {
    const vec4 first = 16 * (slot / STRIP_PITCH) + vec4(0, 1, 2, 3);
    const int run = slot % STRIP_PITCH;
    tiles[slot] = floatBitsToUint(first + 4 * run);
    tiles[STRIP + slot] = uvec4(pack_halves(first + 8 * run), pack_halves(first + 8 * run + 4));
  }
}

bool are_factors_held_as_sums() {
  Sums sums;
  MatrixA factors;
  if (MATRIX_N != MATRIX_K || sums.length() != factors.length()) return false;
  coopMatLoad(sums, tiles, 0, STRIP_PITCH, BY_ROWS);
  coopMatLoad(factors, tiles, STRIP, STRIP_PITCH, BY_ROWS);
  bool is_alike = true;
  EACH(e, sums.length()) is_alike = is_alike && sums[e] == float(factors[e]);
  return subgroupAll(is_alike);
}

// Gives each element the largest of its row.
Sums row_maxima(Sums x) {
  subgroup_sync();
  coopMatStore(x, tiles, STRIP_START, STRIP_PITCH, BY_ROWS);
  subgroup_sync();
  for (int line = int(gl_SubgroupInvocationID); line < MATRIX_M; line += SUBGROUP) {
    const int start = STRIP_START + line * STRIP_PITCH;
    vec4 top = vec4(-INFINITY);
    EACH(quad, QUADS) top = max(top, uintBitsToFloat(tiles[start + quad]));
    EACH(quad, QUADS)
    tiles[start + quad] = uvec4(floatBitsToUint(max(max(top.x, top.y), max(top.z, top.w))));
  }
  subgroup_sync();
  coopMatLoad(x, tiles, STRIP_START, STRIP_PITCH, BY_ROWS);
  return x;
}

// What has been stored in the strip, as a factor.
MatrixA factor_in_strip() {
  MatrixA factor;
  coopMatLoad(factor, tiles, STRIP, STRIP_PITCH, BY_ROWS);
  subgroup_sync();
  EACH(e, factor.length()) {
    const uint place = uint(factor[e]);
    factor[e] = float16_t(
        uintBitsToFloat(tiles[STRIP_START + place / 16 * STRIP_PITCH + place % 16 / 4][place % 4]));
  }
  subgroup_sync();
  return factor;
}

void main() {
  int row = group_index();
  const int column = WIDTH * take(row, divide_up(p.width, WIDTH));
  // The last queries may see the most keys, so they go first.
  const int blocks = divide_up(p.queries, TILE_QUERIES);
  const int first_query = TILE_QUERIES * (blocks - 1 - take(row, blocks));
  const int head = take(row, p.kv_heads * p.group), kv_head = head / p.group;
  const int first_line = int(gl_SubgroupID) * OWN_QUERIES, own_query = first_query + first_line;
  const int keys = length_of(row);
  const int end = horizon(min(first_query + TILE_QUERIES, p.queries) - 1, keys);
  const int subgroup_end = own_query < p.queries ? horizon(own_query + OWN_QUERIES - 1, keys) : 0;
  const int plain_end = MASK != 0 || HAS_VISIBLE ? 0 : horizon(own_query, keys);

  fetch(row, kv_head, column, 0, end);
  EACH_RUN(TILE_QUERIES, K_RUNS,
           tiles[K_TILE + line * K_PITCH + run] =
               fetch_run(at[0], OFFSET(p.q_strides, row, head, 0), p.q_strides[2],
                         first_query + line, p.queries, run, p.depth))
  number_matrices();
  barrier();
  const bool converts_in_place = are_factors_held_as_sums();
  MatrixA q[BLOCK][STEPS];
  Sums sums[BLOCK][SUMS], origins[BLOCK], totals[BLOCK];
  EACH(b, BLOCK) {
    EACH(d, STEPS) {
      coopMatLoad(q[b][d], tiles, K_TILE + (first_line + b * MATRIX_M) * K_PITCH + d * MATRIX_K / 8,
                  K_PITCH, BY_ROWS);
    }
    EACH(j, SUMS) sums[b][j] = Sums(0);
    origins[b] = Sums(-3.402823466e38);
    totals[b] = Sums(0);
  }

  [[dont_unroll]] for (int start = 0; start < end; start += TILE_KEYS) {
    barrier();
    EACH_RUN(TILE_KEYS, K_RUNS, tiles[K_TILE + line * K_PITCH + run] = k_runs[i])
    EACH_RUN(TILE_KEYS, V_RUNS, tiles[V_TILE + line * V_PITCH + run] = v_runs[i])
    fetch(row, kv_head, column, start + TILE_KEYS, end);
    barrier();
    if (SKIPS && start >= subgroup_end) continue;

    Sums scores[BLOCK][SCORES];
    EACH(j, SCORES) {
      EACH(b, BLOCK) scores[b][j] = Sums(0);
      EACH(d, STEPS) {
        MatrixB k;
        coopMatLoad(k, tiles, K_TILE + j * MATRIX_N * K_PITCH + d * MATRIX_K / 8, K_PITCH,
                    BY_COLUMNS);
        EACH(b, BLOCK) scores[b][j] = coopMatMulAdd(q[b][d], k, scores[b][j]);
      }
    }
    if (start + TILE_KEYS <= plain_end) {
      EACH(b, BLOCK) EACH(j, SCORES) scores[b][j] = scores[b][j] * (p.scale * UNIT);
    } else {
      Sums places;
      coopMatLoad(places, tiles, 0, STRIP_PITCH, BY_ROWS);
      EACH(b, BLOCK) EACH(j, SCORES) EACH(e, places.length()) {
        const uint place = uint(places[e]);
        const int query = min(own_query + b * MATRIX_M + int(place / 16), p.queries - 1);
        scores[b][j][e] = score_of(scores[b][j][e] * UNIT, row, head, query,
                                   start + j * MATRIX_N + int(place % 16), horizon(query, keys));
      }
    }

    Sums highest[BLOCK];
    bool exceeds = false;
    EACH(b, BLOCK) {
      highest[b] = origins[b];
      EACH(e, origins[0].length()) {
        EACH(j, SCORES) highest[b][e] = max(highest[b][e], scores[b][j][e]);
        exceeds = exceeds || highest[b][e] - origins[b][e] > SLACK;
      }
    }
    if (!SKIPS || subgroupAny(exceeds)) {
      EACH(b, BLOCK) {
        const Sums raised = row_maxima(highest[b]);
        Sums decays = origins[b] - raised;
        EACH(e, decays.length()) decays[e] = POWER(decays[e]);
        origins[b] = raised;
        totals[b] = totals[b] * decays;
        EACH(j, SUMS) sums[b][j] = sums[b][j] * decays;
      }
    }
    EACH(b, BLOCK) EACH(j, SCORES) EACH(e, origins[0].length()) {
      scores[b][j][e] = POWER(scores[b][j][e] - origins[b][e]);
    }

    const int POWERS = TILE_KEYS / MATRIX_K, JOINED = MATRIX_K / MATRIX_N;
    MatrixA powers[BLOCK][POWERS];
    if (converts_in_place) {
      EACH(b, BLOCK) EACH(i, POWERS) {
        powers[b][i] = MatrixA(0);
        EACH(e, origins[0].length()) powers[b][i][e] = float16_t(scores[b][i][e]);
      }
    } else {
      subgroup_sync();
      EACH(b, BLOCK) EACH(i, POWERS) {
        EACH(j, JOINED)
        coopMatStore(scores[b][i * JOINED + j], tiles, STRIP_START + j * QUADS, STRIP_PITCH,
                     BY_ROWS);
        powers[b][i] = factor_in_strip();
      }
    }
    EACH(i, POWERS) {
      EACH(b, BLOCK) totals[b] = coopMatMulAdd(powers[b][i], MatrixB(1), totals[b]);
      EACH(j, SUMS) {
        MatrixB v;
        coopMatLoad(v, tiles, V_TILE + i * MATRIX_K * V_PITCH + j * MATRIX_N / 8, V_PITCH, BY_ROWS);
        EACH(b, BLOCK) sums[b][j] = coopMatMulAdd(powers[b][i], v, sums[b][j]);
      }
    }
  }

  EACH(b, BLOCK) EACH(j, SUMS) EACH(e, totals[0].length()) {
    sums[b][j][e] = normalized(vec4(sums[b][j][e]), totals[b][e]).x;
  }
  // With the counter as an index, the sums could leave their registers.
  for (int turn = 0; turn < BLOCK * SUMS; ++turn) {
    subgroup_sync();
    EACH(own, BLOCK * SUMS) {
      if (own == turn)
        coopMatStore(sums[own / SUMS][own % SUMS], tiles, STRIP_START, STRIP_PITCH, BY_ROWS);
    }
    subgroup_sync();
    for (int slot = int(gl_SubgroupInvocationID); slot < MATRIX_M * QUADS; slot += SUBGROUP) {
      const int line = slot / QUADS, query = own_query + turn / SUMS * MATRIX_M + line;
      const int first = column + turn % SUMS * MATRIX_N + slot % QUADS * 4;
      if (query >= p.queries || first >= p.width) continue;
      store_some(at[6], OFFSET(p.y_strides, row, head, query) + first, Y, IS_VECTOR,
                 p.width - first,
                 uintBitsToFloat(tiles[STRIP_START + line * STRIP_PITCH + slot % QUADS]));
    }
  }
}
