// SCATTER_ELEMENTS, into a y that holds the old values. Operands: the indices, the updates, y.
// Only words are sure to have atomic operations. To combine wider elements a thread takes a whole
// line along the axis, within which alone updates can meet.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "arithmetic.glsl"

PARAMETERS(IndexingParameters);
DEFINE_OFFSETS(offsets_of, p.axes)
CONSTANT(0) uint TYPE = BP_F32;
CONSTANT(1) uint UPDATE = BP_F32;
CONSTANT(2) uint INDEX = BP_I64;
CONSTANT(3) uint COMBINE = BP_COMBINE_REPLACE;

void update(int target, T x) {
  if (COMBINE == BP_COMBINE_REPLACE) {
    store(at[2], target, TYPE, x);
  } else if (size_of(TYPE) == 8) {
    store(at[2], target, TYPE, combined(COMBINE, load(at[2], target, TYPE), x, TYPE));
  } else {
    Word word = Word(address_of(at[2], target, 4));
    uint found = 0, expected;
    do {
      expected = found;
      const T old = decode(Bits(uvec4(expected), uvec4(0)), TYPE).x;
      found = atomicCompSwap(word.value, expected,
                             encode(T4(combined(COMBINE, old, x, TYPE)), TYPE).low.x);
    } while (found != expected);
  }
}

void main() {
  if (global_index() >= p.axes.count) return;
  const Offsets offsets = offsets_of(global_index());
  for (int i = 0; i < p.line_length; ++i) {
    int64_t index = load_index(at[0], offsets[0] + i * p.index_stride, INDEX);
    if (index < 0) index += p.extent;
    if (index < 0 || index >= p.extent) continue;
    update(offsets[2] + int(index) * p.stride,
           load(at[1], offsets[1] + i * p.update_stride, UPDATE));
  }
}
