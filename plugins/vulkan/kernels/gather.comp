// GATHER_ELEMENTS. Operands: x, the indices, y.
#version 460
#extension GL_GOOGLE_include_directive : require
#define I64
#include "common.glsl"

PARAMETERS(IndexingParameters);
DEFINE_OFFSETS(offsets_of, p.axes)
CONSTANT(0) uint TYPE = BP_U32;
CONSTANT(1) uint INDEX = BP_I64;
CONSTANT(2) bool IS_WIDE = false;  // Whether four neighbours share an index.

void main() {
  if (global_index() >= p.axes.count) return;
  const Offsets offsets = offsets_of(global_index());
  int64_t index = load_index(at[1], offsets[1], INDEX);
  if (index < 0) index += p.extent;
  T4 x = T4(0);
  if (index >= 0 && index < p.extent) {
    x = load_some(at[0], offsets[0] + int(index) * p.stride, TYPE, IS_WIDE, 1);
  }
  store_some(at[2], offsets[2], TYPE, IS_WIDE, 1, x);
}
