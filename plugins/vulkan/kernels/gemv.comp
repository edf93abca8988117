// A product with few rows, whose time is that of reading the weights once. A team of threads has
// four rows of weights, and each thread reads CHUNK weights of each at a time.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "gemm.glsl"
#include "team.glsl"

CONSTANT(19) int ROWS = 1;
CONSTANT(20) int TEAM = 32;
CONSTANT(21) int CHUNK = 8;
// If a is to go through an RMS norm, the type of its scale, which takes the place of a's zero.
CONSTANT(22) uint NORM = 0;

const bool is_blocks = B_KIND == operand_blocks;

uvec4 fetch_weights(int n, int k) {
  if (!is_blocks) return Word4(address_of(at[1], n * p.b.line_stride + k, size_of(B))).value;
  if (CHUNK * BITS == 128) return Word4(fields_at(n, k)).value;
  if (CHUNK * BITS == 64) return Word2(fields_at(n, k)).value.xyxy;
  return uvec4(Word(fields_at(n, k)).value);
}

// Four of the floats in sixteen bytes.
vec4 quad_of(uvec4 words, int quad, uint type) {
  if (type == BP_F32) return uintBitsToFloat(words);
  const uvec2 pairs = quad % 2 == 0 ? words.xy : words.zw;
  return type == BP_F16 ? unpack_halves(pairs)
                        : decode_float(pairs.xxyy >> uvec4(0, 16, 0, 16), type);
}

void main() {
  const int member = thread_index() % TEAM;
  const int n = 4 * (group_index() * (THREADS / TEAM) + thread_index() / TEAM);
  y_start = first_channel = 0;
  // The addends are on their way while the weights are read.
  const vec4 gain = gain_at(n);
  const vec4 addends = member < ROWS ? bias_at(n) * gain + residual_at(member, n) : vec4(0);
  vec4 sums[ROWS], squares[ROWS];
  [[unroll]] for (int m = 0; m < ROWS; ++m) sums[m] = squares[m] = vec4(0);

  for (int k = member * CHUNK; k < p.k; k += TEAM * CHUNK) {
    uvec4 words[4];
    vec4 scales = vec4(1), zeros = vec4(0);
    [[unroll]] for (int j = 0; j < 4; ++j) {
      words[j] = fetch_weights(min(n + j, p.n - 1), k);
      if (is_blocks) {
        const vec2 block = block_of(min(n + j, p.n - 1), k);
        scales[j] = block.x;
        zeros[j] = block.y;
      }
    }
    [[unroll]] for (int m = 0; m < ROWS; ++m) {
      const int start = min(m, p.m - 1) * p.a.line_stride + k;
      vec4 partial = vec4(0);
      uvec4 a_words, norm_words;
      [[unroll]] for (int quad = 0; quad < CHUNK / 4; ++quad) {
        if (A == BP_F32 || quad % 2 == 0)
          a_words = Word4(address_of(at[0], start + 4 * quad, size_of(A))).value;
        vec4 x = quad_of(a_words, quad, A);
        if (NORM != 0) {
          if (NORM == BP_F32 || quad % 2 == 0)
            norm_words = Word4(address_of(at[4], k + 4 * quad, size_of(NORM))).value;
          squares[m] += x * x;
          x *= quad_of(norm_words, quad, NORM);
        }
        [[unroll]] for (int j = 0; j < 4; ++j) {
          const int bit = 4 * quad * BITS;
          const vec4 w = is_blocks ? unscaled(words[j][bit / 32 % 4] >> bit % 32, zeros[j])
                                   : quad_of(words[j], quad, B);
          partial[j] = fma(x.x, w.x, fma(x.y, w.y, fma(x.z, w.z, fma(x.w, w.w, partial[j]))));
        }
      }
      sums[m] += partial * scales;
    }
  }
  vec4 own = vec4(0);
  [[unroll]] for (int m = 0; m < ROWS; ++m) {
    vec4 total = team_sum(sums[m], TEAM);
    if (NORM != 0)
      total *= inversesqrt(team_sum(vec4(lane_sum(squares[m])), TEAM).x / p.k + p.epsilon);
    if (member == m) own = total;
  }
  if (member < ROWS) activate_and_store(member, n, own * gain + addends);
}
