// The REDUCE_ operators. Operands: x, y. The order of summation depends only on the shapes.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "arithmetic.glsl"

PARAMETERS(ReductionParameters);
DEFINE_OFFSETS(kept_offsets, p.kept)
DEFINE_OFFSETS(reduced_offsets, p.reduced)
CONSTANT(0) uint X = BP_F32;
CONSTANT(1) uint Y = BP_F32;
CONSTANT(2) uint COMBINE = BP_COMBINE_ADD;
CONSTANT(3) bool IS_WIDE = false;  // Whether a thread has four neighbouring results, or one.

shared T4 partials[THREADS];

T identity() {
  if (COMBINE == BP_COMBINE_MAX) return lowest_of(X);
  if (COMBINE == BP_COMBINE_MIN) return highest_of(X);
  return T(COMBINE == BP_COMBINE_MUL ? 1 : 0);
}

T4 merged(T4 a, T4 b) {
  [[unroll]] for (int lane = 0; lane < (IS_WIDE ? 4 : 1); ++lane) a[lane] =
      combined(COMBINE, a[lane], b[lane], X);
  return a;
}

T4 term_at(int offset) { return load_some(at[0], offset, X, IS_WIDE, 1); }

void main() {
  const int thread = int(gl_LocalInvocationID.x), teams = THREADS / p.team;
  const bool adjacent = p.teams_adjacent != 0;
  const int member = adjacent ? thread / teams : thread % p.team;
  int block = group_index();
  const int part = take(block, p.parts);
  const int result = block * teams + (adjacent ? thread % teams : thread / p.team);
  const Offsets offsets = kept_offsets(min(result, p.kept.count - 1));

  T4 total = T4(identity());
  const int first = part * p.part_length, count = min(p.part_length, p.reduced.count - first);
  if (p.reduced.rank == 1) {
    const int stride = p.reduced.strides[0][0], start = offsets[0] + first * stride;
    int i = member;
    for (; i + 3 * p.team < count; i += 4 * p.team) {
      [[unroll]] for (int j = 0; j < 4; ++j) total =
          merged(total, term_at(start + (i + j * p.team) * stride));
    }
    for (; i < count; i += p.team) total = merged(total, term_at(start + i * stride));
  } else {
    for (int i = member; i < count; i += p.team)
      total = merged(total, term_at(offsets[0] + reduced_offsets(first + i)[0]));
  }
  for (int apart = p.team / 2; apart > 0; apart /= 2) {
    if (member >= apart && member < 2 * apart) partials[thread] = total;
    barrier();
    if (member < apart) total = merged(total, partials[thread + apart * (adjacent ? teams : 1)]);
  }
#ifdef FLOATS
  if (p.divisor != 1) total /= T(p.divisor);
#endif
  if (member == 0 && result < p.kept.count)
    store_some(at[1], offsets[1] + part * p.kept.count * (IS_WIDE ? 4 : 1), Y, IS_WIDE, 1, total);
}
