// Two GATHERs in one pass: one after the other along two axes, or with weights along one.
// Operands: x, the first indices and weights, the second ones, y.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

PARAMETERS(ResamplingParameters);
DEFINE_OFFSETS(offsets_of, p.axes)
CONSTANT(0) uint X = BP_F32;
CONSTANT(1) uint Y = BP_F32;
CONSTANT(2) bool IS_WEIGHTED = false;
CONSTANT(3) int QUADS = 0;  // Of neighbours that share their indices; 0 for a single element.

void main() {
  if (global_index() >= p.axes.count) return;
  const Offsets offsets = offsets_of(global_index());
  int places[2];
  bool is_inside[2];
  float weights[2];
  [[unroll]] for (int tap = 0; tap < 2; ++tap) {
    int64_t index = load_index(at[1 + 2 * tap], offsets[2 + 2 * tap], BP_I64);
    if (index < 0) index += p.extents[tap];
    is_inside[tap] = index >= 0 && index < p.extents[tap];
    places[tap] = int(index) * p.strides[tap];
    if (IS_WEIGHTED) weights[tap] = load(at[2 + 2 * tap], offsets[3 + 2 * tap], BP_F32);
  }
  vec4 y[QUADS + 1];
  [[unroll]] for (int quad = 0; quad < max(QUADS, 1); ++quad) {
    const int start = offsets[0] + 4 * quad;
    y[quad] = vec4(0);
    if (IS_WEIGHTED) {
      [[unroll]] for (int tap = 0; tap < 2; ++tap) {
        vec4 x = vec4(0);
        if (is_inside[tap]) x = load_some(at[0], start + places[tap], X, QUADS > 0, 1);
        y[quad] += weights[tap] * x;
      }
    } else if (is_inside[0] && is_inside[1]) {
      y[quad] = load_some(at[0], start + places[0] + places[1], X, QUADS > 0, 1);
    }
  }
  [[unroll]] for (int quad = 0; quad < max(QUADS, 1); ++quad) {
    store_some(at[5], offsets[1] + 4 * quad, Y, QUADS > 0, 1, y[quad]);
  }
}
