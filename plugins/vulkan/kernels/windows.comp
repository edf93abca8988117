// Pooling, its gradients, and depthwise convolution: a thread goes through one window of one
// channel, or of four. Operands: x or dy, the weights or the maxima's positions, bias, residual, y.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "arithmetic.glsl"
#ifdef F32
#include "activation.glsl"
#endif

PARAMETERS(WindowParameters);
// They are those of x and y, the channel, and the three coordinates in y.
DEFINE_OFFSETS(offsets_of, p.axes)
CONSTANT(0) uint OP = BP_OP_MAX_POOL;
CONSTANT(1) uint X = BP_F32;
CONSTANT(2) uint Y = BP_F32;
CONSTANT(3) bool IS_WIDE = false;
CONSTANT(4) int ROW_TAPS = 0;  // Those of the last axis, if that loop is to be unrolled.
CONSTANT(5) uint WEIGHTS = 0;
CONSTANT(6) uint BIAS = 0;
CONSTANT(7) uint RESIDUAL = 0;
CONSTANT(8) uint ACTIVATION = 0;

const bool is_gradient = OP == BP_OP_MAX_POOL_GRAD || OP == BP_OP_AVG_POOL_GRAD;
const bool is_maximum = OP == BP_OP_MAX_POOL || OP == BP_OP_MAX_POOL_INDEX;

// Where a tap reads, or -1 in the padding.
int reach(WindowAxis axis, int position, int tap) {
  int place = position * axis.step + tap * axis.dilation + axis.start;
  if (is_gradient && (place < 0 || take(place, axis.divisor) != 0)) return -1;
  return uint(place) < uint(axis.extent) ? place : -1;
}

// For a gradient, how many taps of the forward window at that place lie within the input.
int taps_within(WindowAxis axis, int place) {
  if (p.counts_pads != 0) return axis.taps.value;
  const int first = place * axis.divisor.value - axis.start, dilation = -axis.dilation;
  return min(axis.taps.value, divide_up(axis.positions.value - first, dilation)) -
         divide_up(max(-first, 0), dilation);
}

Offsets offsets;
T4 total;
ivec4 best = ivec4(-1);
int count = 0;

void visit(ivec3 place, int tap) {
  const bool is_within = place.z >= 0;
  const int offset = offsets[0] + place.x * p.window[0].stride + place.y * p.window[1].stride +
                     place.z * p.window[2].stride;
  T4 x = T4(0);
  if (is_within) x = load_some(at[0], offset, X, IS_WIDE, 1);
  if (OP == BP_OP_CONV) {
    total += x * load_some(at[1], tap * p.channels + offsets[2], WEIGHTS, IS_WIDE, 1);
  } else if (!is_within) {
    return;
  } else if (is_maximum) {
    bvec4 wins = is_less(total, x, X == BP_U64);
#ifdef FLOATS
    wins = mix(wins, not(isnan(total)), isnan(x));
#endif
    if (count == 0) wins = bvec4(true);
    total = mix(total, x, wins);
    best = mix(best, ivec4((place.x * p.window[1].extent + place.y) * p.window[2].extent + place.z),
               wins);
  } else if (OP == BP_OP_MAX_POOL_GRAD) {
    const int own =
        (offsets[3] * p.window[1].positions.value + offsets[4]) * p.window[2].positions.value +
        offsets[5];
    const uvec4 chosen = IS_WIDE ? read4(at[1], offset, 4).low : read(at[1], offset, 4).xxxx;
    total += mix(T4(0), x, equal(chosen, uvec4(own)));
  } else if (OP == BP_OP_AVG_POOL_GRAD) {
    total += x / (T(taps_within(p.window[0], place.x)) * T(taps_within(p.window[1], place.y)) *
                  T(taps_within(p.window[2], place.z)));
  } else {
    total += x;
  }
  ++count;
}

void main() {
  if (global_index() >= p.axes.count) return;
  offsets = offsets_of(global_index());
  total = T4(is_maximum ? lowest_of(X) : T(0));
  const ivec3 taps = ivec3(p.window[0].taps.value, p.window[1].taps.value, p.window[2].taps.value);
  for (int i = 0; i < taps.x; ++i) {
    const int plane = reach(p.window[0], offsets[3], i);
    for (int j = 0; j < taps.y && plane >= 0; ++j) {
      const int row = reach(p.window[1], offsets[4], j), first = (i * taps.y + j) * taps.z;
      if (row < 0) continue;
      if (ROW_TAPS > 0) {
        [[unroll]] for (int k = 0; k < ROW_TAPS; ++k)
            visit(ivec3(plane, row, reach(p.window[2], offsets[5], k)), first + k);
      } else {
        for (int k = 0; k < taps.z; ++k)
          visit(ivec3(plane, row, reach(p.window[2], offsets[5], k)), first + k);
      }
    }
  }

  if (OP == BP_OP_MAX_POOL_INDEX) {
    const Bits bits = Bits(uvec4(best), uvec4(best >> 31));
    if (IS_WIDE) {
      write4(at[4], offsets[1], 4, bits);
    } else if (Y == BP_I32) {
      write(at[4], offsets[1], 4, bits.low.xx);
    } else {
      Word2(address_of(at[4], offsets[1], 8)).value = uvec2(bits.low.x, bits.high.x);
    }
    return;
  }
  if (OP == BP_OP_AVG_POOL)
    total /= p.counts_pads != 0 ? T(taps.x) * T(taps.y) * T(taps.z) : T(max(count, 1));
  if (BIAS != 0) total += load_some(at[2], offsets[2], BIAS, IS_WIDE, 1);
  if (RESIDUAL != 0) total += load_some(at[3], offsets[1], RESIDUAL, IS_WIDE, 1);
#ifdef F32
  total = activate(total, ACTIVATION, p.activation);
#endif
  store_some(at[4], offsets[1], Y, IS_WIDE, 1, total);
}
