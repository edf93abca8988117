// ROTARY, CACHE_UPDATE, or one after the other. Operands: x, cos, sin, the starts, y. A rotating
// thread has one element of each half of a head.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

PARAMETERS(HeadParameters);
// After those of the operands comes the token's number.
DEFINE_OFFSETS(offsets_of, p.axes)
CONSTANT(0) uint X = BP_F32;
CONSTANT(1) uint COS = 0;
CONSTANT(2) uint SIN = 0;
CONSTANT(3) uint Y = BP_F32;
CONSTANT(4) bool UPDATES = false;

void main() {
  if (global_index() >= p.axes.count) return;
  const Offsets offsets = offsets_of(global_index());
  vec2 y = vec2(load(at[0], offsets[0], X), 0);
  if (COS != 0) {
    const vec2 x = vec2(y.x, load(at[0], offsets[0] + p.half_strides[0], X));
    y = x * gather4(at[1], offsets[1], p.half_strides[1], 2, COS).xy +
        vec2(-x.y, x.x) * gather4(at[2], offsets[2], p.half_strides[2], 2, SIN).xy;
  }
  int target = offsets[4];
  if (UPDATES) {
    const int64_t place = load_index(at[3], offsets[3], BP_I64) + offsets[5];
    if (place < 0 || place >= p.capacity) return;
    target += int(place) * p.token_stride;
  }
  store(at[4], target, Y, y.x);
  if (COS != 0) store(at[4], target + p.half_strides[3], Y, y.y);
}
