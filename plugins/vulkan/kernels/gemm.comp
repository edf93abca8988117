// A tiled GEMM for any device and type. Each of 16 x 16 threads has QUADS x QUADS blocks of 4 x 4
// sums. With DOT, an element of an operand is a word of four 8-bit integers along k.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "gemm.glsl"

CONSTANT(19) int QUADS = 1;
CONSTANT(20) int SKEW = 0;  // Spreads a column of a tile over the banks of shared memory.

const int TILE = 64 * QUADS, TILE_K = 16, PITCH = TILE + SKEW;
shared T a_tile[TILE_K * PITCH], b_tile[TILE_K * PITCH];

#ifdef DOT
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [ 6018, 6019 ],
                  id = 4450) int signed_dot(int a, int b, spirv_literal int format);
T4 products(T a, T4 b) {
  return T4(signed_dot(a, b.x, 0), signed_dot(a, b.y, 0), signed_dot(a, b.z, 0),
            signed_dot(a, b.w, 0));
}
// Unsigned bytes are moved down by 128, as are their zero points.
#define STORED(type) BP_I32
#define CENTRED(x, zero, type) ((x) ^ (type == BP_U8 ? 0x80808080 : 0))
#define SIGNED(zero, type) ((zero) - (type == BP_U8 ? 128 : 0))
#else
T4 products(T a, T4 b) { return a * b; }
#define STORED(type) type
#define CENTRED(x, zero, type) ((x) - (zero))
#endif

T a_zero = T(0);

T4 fetch_a(int line, int along) {
  // Padding holds the zero point.
  T4 x = T4(a_zero);
#ifdef DOT
  x = (x & 255) * 0x01010101;
#endif
  int offset;
  if (A_IS_VECTOR) {
    if (locate_a(line, along, offset)) x = load4(at[0], offset, STORED(A));
  } else {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (locate_a(line, along + i, offset)) x[i] = load(at[0], offset, STORED(A));
    }
  }
  return IS_QUANTIZED ? CENTRED(x, a_zero, A) : x;
}

T4 b_zeros(int n, int stride) {
  const int count = n >= p.n ? 0 : stride == 0 ? 4 : p.n - n;
  return gather4(at[3], (first_channel + n) * p.zero_stride, stride * p.zero_stride, count, B);
}

T4 fetch_b(int line, int along) {
#ifdef F32
  if (B_KIND == operand_blocks) return dequantized(line, along);
#endif
  T4 x = T4(0);
  int offset;
  if (locate_b(line, along, offset)) {
    x = B_IS_VECTOR
            ? load4(at[1], offset, STORED(B))
            : gather4(at[1], offset, p.b.run_stride, (B_ALONG_K ? end_k : p.n) - along, STORED(B));
  }
#ifdef I32
  if (IS_QUANTIZED) x = CENTRED(x, b_zeros(B_ALONG_K ? line : along, B_ALONG_K ? 0 : 1), B);
#endif
  return x;
}

// Where a thread's run starts in a tile: across k, and along it.
ivec2 run_of(int quad, bool along_k) {
  const int thread = int(gl_LocalInvocationID.x);
  return along_k ? ivec2(64 * quad + thread / 4, thread % 4 * 4)
                 : ivec2(64 * quad + thread % 16 * 4, thread / 16);
}

#define QUAD_AT(tile, i) T4(tile[i], tile[i + 1], tile[i + 2], tile[i + 3])

void main() {
  locate_tile(TILE, TILE);
  if (IS_QUANTIZED) a_zero = load(at[4], 0, A);
  const int row = int(gl_LocalInvocationID.x) / 16 * 4,
            column = int(gl_LocalInvocationID.x) % 16 * 4;

  T4 sums[4 * QUADS][QUADS], a_sums[QUADS], b_sums[QUADS];
  [[unroll]] for (int j = 0; j < QUADS; ++j) {
    [[unroll]] for (int i = 0; i < 4 * QUADS; ++i) sums[i][j] = T4(0);
    a_sums[j] = b_sums[j] = T4(0);
  }

  // Each turn fetches the next tile, and multiplies the last while that is on its way.
  [[dont_unroll]] for (int k = first_k; k - TILE_K < end_k; k += TILE_K) {
    T4 a_runs[QUADS], b_runs[QUADS];
    [[unroll]] for (int q = 0; q < QUADS; ++q) {
      const ivec2 a = ivec2(first_m, k) + run_of(q, A_ALONG_K),
                  b = ivec2(first_n, k) + run_of(q, B_ALONG_K);
      a_runs[q] = fetch_a(A_ALONG_K ? a.x : a.y, A_ALONG_K ? a.y : a.x);
      b_runs[q] = fetch_b(B_ALONG_K ? b.x : b.y, B_ALONG_K ? b.y : b.x);
    }
    if (k > first_k && first_m + row < p.m) {
      for (int step = 0; step < TILE_K; ++step) {
        T4 a[QUADS], b[QUADS];
        [[unroll]] for (int q = 0; q < QUADS; ++q) {
          a[q] = QUAD_AT(a_tile, step * PITCH + 64 * q + row);
          b[q] = QUAD_AT(b_tile, step * PITCH + 64 * q + column);
#ifdef DOT
          a_sums[q] += products(0x01010101, a[q]);
          b_sums[q] += products(0x01010101, b[q]);
#endif
        }
        [[unroll]] for (int i = 0; i < 4 * QUADS; ++i) {
          [[unroll]] for (int j = 0; j < QUADS; ++j) sums[i][j] += products(a[i / 4][i % 4], b[j]);
        }
      }
    }
    barrier();
    [[unroll]] for (int q = 0; q < QUADS; ++q) {
      const ivec2 a = run_of(q, A_ALONG_K), b = run_of(q, B_ALONG_K);
      [[unroll]] for (int i = 0; i < 4; ++i) {
        a_tile[a.y * PITCH + a.x + i * (A_ALONG_K ? PITCH : 1)] = a_runs[q][i];
        b_tile[b.y * PITCH + b.x + i * (B_ALONG_K ? PITCH : 1)] = b_runs[q][i];
      }
    }
    barrier();
  }

#ifdef DOT
  const int terms = 4 * TILE_K * divide_up(end_k - first_k, TILE_K);
  [[unroll]] for (int j = 0; j < QUADS; ++j) {
    const T4 zeros = SIGNED(b_zeros(first_n + 64 * j + column, 1), B);
    [[unroll]] for (int i = 0; i < 4 * QUADS; ++i) {
      sums[i][j] -= zeros * a_sums[i / 4][i % 4] + SIGNED(a_zero, A) * (b_sums[j] - terms * zeros);
    }
  }
#endif

  // As a loop, the epilogue is compiled only once. With its counter as an index, the sums would
  // leave their registers.
  [[dont_unroll]] for (int turn = 0; turn < 4 * QUADS * QUADS; ++turn) {
    T4 own = sums[0][0];
    [[unroll]] for (int each = 1; each < 4 * QUADS * QUADS; ++each) {
      if (each == turn) own = sums[each / QUADS][each % QUADS];
    }
    const int i = turn / QUADS;
    finish(first_m + 64 * (i / 4) + row + i % 4, first_n + 64 * (turn % QUADS) + column, own);
  }
}
