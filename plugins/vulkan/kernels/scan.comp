// CUMSUM. Operands: x, y. Each member of a team sums a stretch of the line, and goes through it
// again when it knows what comes before.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

PARAMETERS(ScanParameters);
DEFINE_OFFSETS(offsets_of, p.lines)
CONSTANT(0) uint X = BP_F32;
CONSTANT(1) uint Y = BP_F32;

shared T sums[THREADS];

void main() {
  const int thread = int(gl_LocalInvocationID.x), member = thread % p.team;
  const int line = group_index() * (THREADS / p.team) + thread / p.team;
  const Offsets offsets = offsets_of(min(line, p.lines.count - 1));
  const int stretch = divide_up(p.line_length, p.team), first = member * stretch;
  const int end = line < p.lines.count ? min(first + stretch, p.line_length) : 0;

  T total = T(0);
  if (member + 1 < p.team) {
    for (int i = first; i < end; ++i) total += load(at[0], offsets[0] + i * p.x_stride, X);
  }
  sums[thread] = total;
  barrier();
  total = T(0);
  for (int earlier = thread - member; earlier < thread; ++earlier) total += sums[earlier];
  for (int i = first; i < end; ++i) {
    total += load(at[0], offsets[0] + i * p.x_stride, X);
    store(at[1], offsets[1] + i * p.y_stride, Y, total);
  }
}
