// Pooling, and convolutions that mix no channels or few, with the channels last. A thread has a
// SPAN of results along the last axis, for one channel or four, and loads what their windows share
// once. Operands: x, the weights, bias, residual, y.
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "arithmetic.glsl"
#include "activation.glsl"

PARAMETERS(WindowParameters);
// They are those of x's picture and of y, the channel, and the three coordinates in y.
DEFINE_OFFSETS(offsets_of, p.axes)
CONSTANT(0) uint OP = BP_OP_CONV;
CONSTANT(1) uint X = BP_F32;
CONSTANT(2) uint Y = BP_F32;
CONSTANT(3) bool IS_WIDE = false;
CONSTANT(4) int TAPS = 3;  // Both are those of the last axis.
CONSTANT(5) int STEP = 1;
CONSTANT(6) int SPAN = 4;
CONSTANT(7) int GROUP = 1;  // Channels that are mixed: one, or a multiple of four.
CONSTANT(8) uint WEIGHTS = 0;
CONSTANT(9) uint BIAS = 0;
CONSTANT(10) uint RESIDUAL = 0;
CONSTANT(11) uint ACTIVATION = 0;

const int COLUMNS = (SPAN - 1) * STEP + TAPS, MIXED = GROUP > 1 ? 4 : 1;

vec4 pooled(vec4 a, vec4 b) { return OP == BP_OP_MAX_POOL ? maximum(a, b, false) : a + b; }

void main() {
  if (global_index() >= p.axes.count) return;
  const Offsets offsets = offsets_of(global_index());
  const WindowAxis planes = p.window[0], rows = p.window[1], last = p.window[2];
  const int channel = offsets[2], first = offsets[5] * STEP + last.start;
  const int all_taps = planes.taps.value * rows.taps.value * TAPS;
  const vec4 padding = vec4(OP == BP_OP_MAX_POOL ? -INFINITY : 0);

  // A pool first joins the rows of each column.
  vec4 sums[SPAN], columns[COLUMNS];
  [[unroll]] for (int i = 0; i < SPAN; ++i) sums[i] = padding;
  [[unroll]] for (int i = 0; i < COLUMNS; ++i) columns[i] = padding;
  int rows_within = 0;
  [[dont_unroll]] for (int line = 0; line < planes.taps.value * rows.taps.value; ++line) {
    int plane_tap = line;
    const int row =
        offsets[4] * rows.step + rows.start + take(plane_tap, rows.taps) * rows.dilation;
    const int plane = offsets[3] * planes.step + planes.start + plane_tap * planes.dilation;
    if (uint(row) >= uint(rows.extent) || uint(plane) >= uint(planes.extent)) continue;
    ++rows_within;
    [[unroll]] for (int source = 0; source < GROUP; source += MIXED) {
      const int start = offsets[0] + plane * planes.stride + row * rows.stride +
                        first * last.stride + (channel & -GROUP) + source;
      [[unroll]] for (int i = 0; i < COLUMNS; ++i) {
        vec4 x = padding;
        if (uint(first + i) < uint(last.extent))
          x = load_some(at[0], start + i * last.stride, X, IS_WIDE, 1);
        columns[i] = OP == BP_OP_CONV ? x : pooled(columns[i], x);
      }
      if (OP != BP_OP_CONV) continue;
      [[unroll]] for (int turn = 0; turn < TAPS * MIXED; ++turn) {
        const int tap = turn / MIXED, lane = turn % MIXED;
        const vec4 w = load_some(
            at[1], ((source + lane) * all_taps + line * TAPS + tap) * p.channels + channel, WEIGHTS,
            IS_WIDE, 1);
        [[unroll]] for (int i = 0; i < SPAN; ++i) {
          const vec4 x = columns[i * STEP + tap];
          sums[i] = fma(GROUP > 1 ? vec4(x[lane]) : x, w, sums[i]);
        }
      }
    }
  }

  const vec4 bias = BIAS != 0 ? load_some(at[2], channel, BIAS, IS_WIDE, 1) : vec4(0);
  [[unroll]] for (int i = 0; i < SPAN; ++i) {
    if (offsets[5] + i >= last.positions.value) continue;
    vec4 y = sums[i];
    if (OP != BP_OP_CONV) {
      [[unroll]] for (int tap = 0; tap < TAPS; ++tap) y = pooled(y, columns[i * STEP + tap]);
    }
    if (OP == BP_OP_AVG_POOL) {
      const int left = first + i * STEP;
      const int within = rows_within * (min(left + TAPS, last.extent) - max(left, 0));
      y /= float(p.counts_pads != 0 ? all_taps : max(within, 1));
    }
    const int offset = offsets[1] + i * p.y_stride;
    if (BIAS != 0) y += bias;
    if (RESIDUAL != 0) y += load_some(at[3], offset, RESIDUAL, IS_WIDE, 1);
    store_some(at[4], offset, Y, IS_WIDE, 1, activate(y, ACTIVATION, p.activation));
  }
}
