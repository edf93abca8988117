// A GEMM of float16 on cooperative matrices. The workgroup's subgroups form a grid, and each has a
// block of matrices of sums. Tiles of the operands lie in shared memory as they do in the tensors.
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
CONSTANT(28) int SHARED_RUNS = 1;

const int TILE_M = GRID_M * BLOCK_M * MATRIX_M, TILE_N = GRID_N * BLOCK_N * MATRIX_N;
const int TILE_K = BLOCK_K * MATRIX_K;
// One more run in each line spreads a column over the banks.
const int A_RUNS = (A_ALONG_K ? TILE_K : TILE_M) / 8, A_LINES = A_ALONG_K ? TILE_M : TILE_K;
const int B_RUNS = (B_ALONG_K ? TILE_K : TILE_N) / 8, B_LINES = B_ALONG_K ? TILE_N : TILE_K;
const int A_PITCH = A_RUNS + 1, B_PITCH = B_RUNS + 1;
const int B_TILE = A_LINES * A_PITCH, STAGE = B_TILE + B_LINES * B_PITCH;
const int A_FETCHES = (A_LINES * A_RUNS + THREADS - 1) / THREADS;
const int B_FETCHES = (B_LINES * B_RUNS + THREADS - 1) / THREADS;

shared uvec4 tiles[SHARED_RUNS];

uvec4 fetch_a(int line, int along) {
  uvec4 run = uvec4(0);
  int offset;
  if (A_IS_VECTOR) {
    if (locate_a(line, along, offset)) run = Word4(address_of(at[0], offset, 2)).value;
  } else {
    [[unroll]] for (int i = 0; i < 8; ++i) {
      if (locate_a(line, along + i, offset)) run[i / 2] |= read(at[0], offset, 2).x << i % 2 * 16;
    }
  }
  return run;
}

uvec4 fetch_b(int line, int along) {
  if (B_KIND == operand_blocks) {
    return uvec4(pack_halves(dequantized(line, along)), pack_halves(dequantized(line, along + 4)));
  }
  uvec4 run = uvec4(0);
  int offset;
  if (B_IS_VECTOR) {
    if (locate_b(line, along, offset)) run = Word4(address_of(at[1], offset, 2)).value;
  } else {
    [[unroll]] for (int i = 0; i < 8; ++i) {
      if (locate_b(line, along + i, offset)) run[i / 2] |= read(at[1], offset, 2).x << i % 2 * 16;
    }
  }
  return run;
}

uvec4 a_runs[A_FETCHES], b_runs[B_FETCHES];

// Visits the thread's runs of a tile, as `line` and `run`.
#define EACH_RUN(fetches, lines, runs, statement)                                       \
  [[unroll]] for (int i = 0; i < fetches; ++i) {                                        \
    const uint slot = uint(thread_index()) % uint(THREADS) + uint(i * THREADS);         \
    const int line = int(slot / uint(runs)), run = int(slot % uint(runs));              \
    if (lines * runs % THREADS == 0 || line < lines) statement;                         \
  }

void fetch(int k) {
  EACH_RUN(A_FETCHES, A_LINES, A_RUNS,
           a_runs[i] = fetch_a((A_ALONG_K ? first_m : k) + line, (A_ALONG_K ? k : first_m) + 8 * run))
  EACH_RUN(B_FETCHES, B_LINES, B_RUNS,
           b_runs[i] = fetch_b((B_ALONG_K ? first_n : k) + line, (B_ALONG_K ? k : first_n) + 8 * run))
}

void stash(int stage) {
  EACH_RUN(A_FETCHES, A_LINES, A_RUNS, tiles[stage + line * A_PITCH + run] = a_runs[i])
  EACH_RUN(B_FETCHES, B_LINES, B_RUNS, tiles[stage + B_TILE + line * B_PITCH + run] = b_runs[i])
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
  [[dont_unroll]] for (int k = first_k; k < end_k; k += TILE_K) {
    stash(stage);
    barrier();
    fetch(k + TILE_K);
    [[unroll]] for (int step = 0; step < TILE_K; step += MATRIX_K) {
      MatrixB b[BLOCK_N];
      [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
        if (B_ALONG_K) {
          coopMatLoad(b[j], tiles, stage + b_own + j * MATRIX_N * B_PITCH + step / 8, B_PITCH, BY_COLUMNS);
        } else {
          coopMatLoad(b[j], tiles, stage + b_own + step * B_PITCH + j * MATRIX_N / 8, B_PITCH, BY_ROWS);
        }
      }
      [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
        MatrixA a;
        if (A_ALONG_K) {
          coopMatLoad(a, tiles, stage + a_own + i * MATRIX_M * A_PITCH + step / 8, A_PITCH, BY_ROWS);
        } else {
          coopMatLoad(a, tiles, stage + a_own + step * A_PITCH + i * MATRIX_M / 8, A_PITCH, BY_COLUMNS);
        }
        [[unroll]] for (int j = 0; j < BLOCK_N; ++j) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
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
  // through shared memory.
  const int quads = BLOCK_N * MATRIX_N / 4, pitch = quads + 1;
  const int strip = int(gl_SubgroupID) * MATRIX_M * pitch;
  [[unroll]] for (int i = 0; i < BLOCK_M; ++i) {
    [[unroll]] for (int j = 0; j < BLOCK_N; ++j) {
      coopMatStore(sums[i][j], tiles, strip + j * MATRIX_N / 4, pitch, BY_ROWS);
    }
    subgroup_sync();
    for (int first = 0; first < MATRIX_M * quads; first += SUBGROUP) {
      const uint slot = uint(first) + gl_SubgroupInvocationID;
      const int line = int(slot / uint(quads)), quad = int(slot % uint(quads));
      if (MATRIX_M * quads % SUBGROUP == 0 || line < MATRIX_M) {
        finish(first_m + row + i * MATRIX_M + line, first_n + column + 4 * quad,
               uintBitsToFloat(tiles[strip + line * pitch + quad]));
      }
    }
    subgroup_sync();
  }
}
