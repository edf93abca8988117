// IOTA and RANDOM. Operands: the key, y.
#version 460
#extension GL_GOOGLE_include_directive : require
#define INTEGER_ELEMENTS
#include "common.glsl"

PARAMETERS(SourceParameters);
CONSTANT(0) uint OP = BP_OP_IOTA;

uvec4 philox(uvec4 words, uvec2 key) {
  for (int i = 0; i < 10; ++i) {
    uvec2 high, low;
    umulExtended(uvec2(0xD2511F53u, 0xCD9E8D57u), words.xz, high, low);
    words = uvec4(high.y ^ words.y ^ key.x, low.y, high.x ^ words.w ^ key.y, low.x);
    key += uvec2(0x9E3779B9u, 0xBB67AE85u);
  }
  return words;
}

void main() {
  const int i = global_index();
  if (OP == BP_OP_IOTA) {
    if (i < p.count) write(at[1], i, 8, uvec2(i, 0));
  } else if (i < divide_up(p.count, 4)) {
    const uvec4 words = philox(uvec4(i, p.stream, read(at[0], 1, 8)), read(at[0], 0, 8));
    store_some(at[1], 4 * i, BP_F32, false, p.count - 4 * i, vec4(words >> 8) * (1.0 / 16777216));
  }
}
