// A GEMM of float16 on cooperative matrices. The workgroup's subgroups form a grid, and each has a
// block of matrices of sums. Tiles of the operands lie in shared memory as they do in the tensors.
//
// With a halo, k leaves out the last axis of a convolution's window. Each of that axis's TAPS reads
// the same tile of a, some lines further on, and has a tile of b to itself.
#version 460
#extension GL_GOOGLE_include_directive : require
#define FIRST_MATRIX_CONSTANT 19
#include "common.glsl"
#include "matrices.glsl"
#include "gemm.glsl"

CONSTANT(22) int GRID_M = 2;
CONSTANT(23) int GRID_N = 2;
CONSTANT(24) int BLOCK_M = 4;
CONSTANT(25) int BLOCK_N = 4;
CONSTANT(26) int BLOCK_K = 2;
CONSTANT(27) int STAGES = 2;  // With two, a tile is written while the last is read.
CONSTANT(28) int TAPS = 1;
CONSTANT(29) int DILATION = 1;
// How many elements of a run one load may take.
CONSTANT(30) int A_GRAIN = 8;
CONSTANT(31) int B_GRAIN = 8;
CONSTANT(32) int SHARED_RUNS = 1;

const int TILE_M = GRID_M * BLOCK_M * MATRIX_M, TILE_N = GRID_N * BLOCK_N * MATRIX_N;
const int TILE_K = BLOCK_K * MATRIX_K;
// One more run in each line spreads a column over the banks.
const int A_RUNS = (A_ALONG_K ? TILE_K : TILE_M) / 8, B_RUNS = (B_ALONG_K ? TILE_K : TILE_N) / 8;
const int A_LINES = A_ALONG_K ? TILE_M + ((TAPS - 1) * DILATION + 7) / 8 * 8 : TILE_K;
const int B_LINES = B_ALONG_K ? TAPS * TILE_N : TILE_K;
const int A_PITCH = A_RUNS + 1, B_PITCH = B_RUNS + 1;
const int B_TILE = A_LINES * A_PITCH, STAGE = B_TILE + B_LINES * B_PITCH;
const int A_FETCHES = (A_LINES * A_RUNS + THREADS - 1) / THREADS;
const int B_FETCHES = (B_LINES * B_RUNS + THREADS - 1) / THREADS;
const int STRIP_QUADS = BLOCK_N * MATRIX_N / 4, STRIP_PITCH = STRIP_QUADS + 1;
const int TURNS = (MATRIX_M * STRIP_QUADS + SUBGROUP - 1) / SUBGROUP;
// After so many turns, a thread is back at the same columns.
const int EVEN_QUADS = STRIP_QUADS & -STRIP_QUADS;
const int COLUMN_TURNS = STRIP_QUADS / (EVEN_QUADS < SUBGROUP ? EVEN_QUADS : SUBGROUP);

shared uvec4 tiles[SHARED_RUNS];

// Loads `grain` elements into a run, from its `first` on.
void load_into(inout uvec4 run, int first, int grain, uint64_t base, int offset) {
  const uint64_t address = address_of(base, offset, 2);
  if (grain == 8) run = Word4(address).value;
  if (grain == 4 && first == 0) run.xy = Word2(address).value;
  if (grain == 4 && first != 0) run.zw = Word2(address).value;
  if (grain == 2) run[first / 2] = Word(address).value;
  if (grain == 1) run[first / 2] |= uint(Short(address).value) << first % 2 * 16;
}

uvec4 fetch_a(int line, int along) {
  uvec4 run = uvec4(0);
  int offset;
  [[unroll]] for (int i = 0; i < 8; i += A_GRAIN) {
    if (locate_a(line, along + i, offset)) load_into(run, i, A_GRAIN, at[0], offset);
  }
  return run;
}

uvec4 fetch_b(int line, int along, int tap) {
  if (B_KIND == operand_blocks) {
    return uvec4(pack_halves(dequantized(line, along)), pack_halves(dequantized(line, along + 4)));
  }
  uvec4 run = uvec4(0);
  int offset;
  [[unroll]] for (int i = 0; i < 8; i += B_GRAIN) {
    if (locate_b(line, along + i, offset)) load_into(run, i, B_GRAIN, at[1], offset + tap * p.k);
  }
  return run;
}

uvec4 a_runs[A_FETCHES], b_runs[B_FETCHES];

void fetch(int k) {
  EACH_RUN(
      A_LINES, A_RUNS,
      a_runs[i] = fetch_a((A_ALONG_K ? first_m : k) + line, (A_ALONG_K ? k : first_m) + 8 * run))
  EACH_RUN(B_LINES, B_RUNS,
           b_runs[i] = B_ALONG_K ? fetch_b(first_n + int(uint(line) % uint(TILE_N)), k + 8 * run,
                                           TAPS > 1 ? int(uint(line) / uint(TILE_N)) : 0)
                                 : fetch_b(k + line, first_n + 8 * run, 0))
}

// Puts the tile that was fetched last into shared memory, and fetches the one at k.
void advance(int stage, int k) {
  EACH_RUN(A_LINES, A_RUNS, tiles[stage + line * A_PITCH + run] = a_runs[i])
  EACH_RUN(B_LINES, B_RUNS, tiles[stage + B_TILE + line * B_PITCH + run] = b_runs[i])
  fetch(k);
}

// The row of y for a line of a, or p.m if it has none.
int row_of(int line) {
  if (TAPS == 1) return line;
  const int position = take(line, p.window[2].positions);
  return position < p.row_length ? line * p.row_length + position : p.m;
}

void main() {
  locate_tile(TILE_M, TILE_N);
  const int row = int(gl_SubgroupID / uint(GRID_N)) * BLOCK_M * MATRIX_M;
  const int column = int(gl_SubgroupID % uint(GRID_N)) * BLOCK_N * MATRIX_N;
  const int a_own = A_ALONG_K ? row * A_PITCH : row >> 3;
  const int b_own = B_TILE + (B_ALONG_K ? column * B_PITCH : column >> 3);
  Sums sums[BLOCK_M][BLOCK_N];
  [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) sums[i][j] = Sums(0);
  }

  fetch(first_k);
  int stage = 0;
  if (STAGES == 2) advance(stage, first_k + TILE_K);
  [[dont_unroll]] for (int k = first_k; k < end_k; k += TILE_K) {
    if (STAGES == 1) advance(stage, k + TILE_K);
    barrier();
    if (STAGES == 2) advance(STAGE - stage, k + 2 * TILE_K);
    [[unroll]] for (int turn = 0; turn < TAPS * BLOCK_K; ++turn) {
      const int tap = turn / BLOCK_K, step = turn % BLOCK_K * MATRIX_K;
      const int a_first = stage + a_own + tap * DILATION * A_PITCH;
      const int b_first = stage + b_own + tap * TILE_N * B_PITCH;
      MatrixB b[BLOCK_N];
      [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
        if (B_ALONG_K) {
          coopMatLoad(b[j], tiles, b_first + j * MATRIX_N * B_PITCH + step / 8, B_PITCH,
                      BY_COLUMNS);
        } else {
          coopMatLoad(b[j], tiles, b_first + step * B_PITCH + j * MATRIX_N / 8, B_PITCH, BY_ROWS);
        }
      }
      [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
        MatrixA a;
        if (A_ALONG_K) {
          coopMatLoad(a, tiles, a_first + i * MATRIX_M * A_PITCH + step / 8, A_PITCH, BY_ROWS);
        } else {
          coopMatLoad(a, tiles, a_first + step * A_PITCH + i * MATRIX_M / 8, A_PITCH, BY_COLUMNS);
        }
        [[unroll]] for (int j = 0; j < BLOCK_N; ++j) sums[i][j] =
            coopMatMulAdd(a, b[j], sums[i][j]);
      }
    }
    if (STAGES == 2) {
      stage = STAGE - stage;
    } else {
      barrier();
    }
  }
  barrier();

  // Which thread holds which sum is the driver's secret, so a row of matrices at a time goes
  // through shared memory. There a thread keeps to the same four columns if it can.
  const int strip = int(gl_SubgroupID) * MATRIX_M * STRIP_PITCH;
  const int lane = int(gl_SubgroupInvocationID % uint(SUBGROUP));
  vec4 biases[COLUMN_TURNS], gains[COLUMN_TURNS];
  [[unroll]] for (int turn = 0; turn < COLUMN_TURNS; ++turn) {
    const int n = first_n + column + 4 * ((turn * SUBGROUP + lane) % STRIP_QUADS);
    biases[turn] = bias_at(n);
    gains[turn] = gain_at(n);
  }
  for (int i = 0; i < BLOCK_M; ++i) {
    const int m = first_m + row + i * MATRIX_M;
    vec4 residuals[TURNS];
    [[unroll]] for (int turn = 0; turn < TURNS; ++turn) {
      const int slot = turn * SUBGROUP + lane;
      residuals[turn] =
          residual_at(row_of(m + slot / STRIP_QUADS), first_n + column + 4 * (slot % STRIP_QUADS));
    }
    // NVIDIA's compiler does not unroll the outer loop, and with i as an index it would keep the
    // sums in memory, which makes the whole product ten times slower.
    [[unroll]] for (int own = 0; own < BLOCK_M; ++own) {
      if (own == i) {
        [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
          coopMatStore(sums[own][j], tiles, strip + j * MATRIX_N / 4, STRIP_PITCH, BY_ROWS);
        }
      }
    }
    subgroup_sync();
    [[unroll]] for (int turn = 0; turn < TURNS; ++turn) {
      const int slot = turn * SUBGROUP + lane, line = slot / STRIP_QUADS, quad = slot % STRIP_QUADS;
      if (STRIP_QUADS * MATRIX_M % SUBGROUP == 0 || line < MATRIX_M) {
        const vec4 own = uintBitsToFloat(tiles[strip + line * STRIP_PITCH + quad]);
        activate_and_store(
            row_of(m + line), first_n + column + 4 * quad,
            (own + biases[turn % COLUMN_TURNS]) * gains[turn % COLUMN_TURNS] + residuals[turn]);
      }
    }
    subgroup_sync();
  }
}
