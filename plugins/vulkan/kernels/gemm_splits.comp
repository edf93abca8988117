// Adds up what the splits of a GEMM have left in operand a, and applies the epilogue.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "gemm.glsl"

void main() {
  int matrix = global_index();
  const int n = 4 * take(matrix, divide_up(p.n, 4)), m = take(matrix, p.m);
  if (matrix >= p.batch.count) return;
  locate_matrix(matrix);
  T4 sums = T4(0);
  for (int split = 0; split < p.splits; ++split) {
    sums += load_some(at[0], ((split * p.batch.count + matrix) * p.m + m) * p.n + n, A, A_IS_VECTOR,
                      p.n - n);
  }
  finish(m, n, sums);
}
