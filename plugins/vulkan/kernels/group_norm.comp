// Group and instance norms with the channels last, in three passes. Each finds, from its operands:
//
//   moments        of each channel in each part of the pixels    x, none, none, moments
//   coefficients   the centre and the scale of each channel      moments, scale, none, coefficients
//   results                                                      x, coefficients, bias, y
#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"
#include "team.glsl"

PARAMETERS(GroupNormParameters);
CONSTANT(0) uint PASS = pass_moments;
CONSTANT(1) uint X = BP_F32;
CONSTANT(2) uint SCALE = 0;
CONSTANT(3) uint BIAS = 0;
CONSTANT(4) uint Y = BP_F32;
CONSTANT(5) uint ACTIVATION = 0;

const int AT_ONCE = 4;  // Loads that a thread has in flight.

shared vec4 means[THREADS], squares[THREADS];

int length_of(int part) { return min(p.part_length, p.pixels - part * p.part_length); }

// The moments are a mean, and the sum of the squares of the distances from it.
int moment_at(int picture, int part, int channel, int which) {
  return ((picture * p.parts + part) * 2 + which) * p.channels + channel;
}

void find_coefficients() {
  int picture = group_index();
  const int first = take(picture, p.channels / p.group) * p.group;
  const float count = float(p.pixels) * float(p.group);
  float sum = 0;
  for (int i = thread_index(); i < p.parts * p.group; i += THREADS) {
    int part = i;
    const int channel = first + take(part, p.group);
    sum += length_of(part) * load(at[0], moment_at(picture, part, channel, 0), BP_F32);
  }
  const float mean = team_sum(vec4(sum), THREADS).x / count;
  sum = 0;
  for (int i = thread_index(); i < p.parts * p.group; i += THREADS) {
    int part = i;
    const int channel = first + take(part, p.group);
    const float apart = load(at[0], moment_at(picture, part, channel, 0), BP_F32) - mean;
    sum +=
        length_of(part) * apart * apart + load(at[0], moment_at(picture, part, channel, 1), BP_F32);
  }
  const float factor = inversesqrt(team_sum(vec4(sum), THREADS).x / count + p.epsilon);
  for (int channel = first + thread_index(); channel < first + p.group; channel += THREADS) {
    store(at[3], 2 * picture * p.channels + channel, BP_F32, mean);
    store(at[3], (2 * picture + 1) * p.channels + channel, BP_F32,
          SCALE != 0 ? factor * load(at[1], channel, SCALE) : factor);
  }
}

// The thread has four channels of every `rows`th pixel of a part, from `row` on.
int picture, part, channel, row, rows, count;

vec4 x_at(int i) {
  const int pixel = part * p.part_length + min(i, count - 1);
  return load4(at[0],
               picture * p.x_strides[0] + pixel * p.x_strides[1] + min(channel, p.channels - 4), X);
}

void find_moments() {
  // Sums of distances from one of the values do not cancel, however large the mean is.
  const vec4 pivot = x_at(row);
  vec4 sum = vec4(0), square = vec4(0);
  for (int i = row; i < count; i += AT_ONCE * rows) {
    [[unroll]] for (int j = 0; j < AT_ONCE; ++j) {
      const vec4 apart = mix(vec4(0), x_at(i + j * rows) - pivot, bvec4(i + j * rows < count));
      sum += apart;
      square += apart * apart;
    }
  }
  const int thread = int(gl_LocalInvocationID.x);
  const vec4 shift = sum / float(max(divide_up(count - row, rows), 1));
  means[thread] = pivot + shift;
  squares[thread] = square - sum * shift;
  barrier();
  if (row != 0 || channel >= p.channels) return;
  const int each = count / rows, longer = count % rows;
  sum = square = vec4(0);
  for (int i = 0; i < min(rows, count); ++i)
    sum += float(each + int(i < longer)) * (means[thread + i * p.columns] - pivot);
  const vec4 mean = pivot + sum / float(count);
  for (int i = 0; i < min(rows, count); ++i) {
    const vec4 apart = means[thread + i * p.columns] - mean;
    square += float(each + int(i < longer)) * apart * apart + squares[thread + i * p.columns];
  }
  store4(at[3], moment_at(picture, part, channel, 0), BP_F32, mean);
  store4(at[3], moment_at(picture, part, channel, 1), BP_F32, square);
}

void find_results() {
  if (channel >= p.channels) return;
  const vec4 centre = load4(at[1], 2 * picture * p.channels + channel, BP_F32);
  const vec4 scale = load4(at[1], (2 * picture + 1) * p.channels + channel, BP_F32);
  const vec4 bias = BIAS != 0 ? load4(at[2], channel, BIAS) : vec4(0);
  const int start = picture * p.y_strides[0] + part * p.part_length * p.y_strides[1] + channel;
  for (int i = row; i < count; i += AT_ONCE * rows) {
    vec4 x[AT_ONCE];
    [[unroll]] for (int j = 0; j < AT_ONCE; ++j) x[j] = x_at(i + j * rows);
    [[unroll]] for (int j = 0; j < AT_ONCE; ++j) {
      precise vec4 apart = x[j] - centre;
      const vec4 y = activate(apart * scale + bias, ACTIVATION, p.activation);
      if (i + j * rows < count) store4(at[3], start + (i + j * rows) * p.y_strides[1], Y, y);
    }
  }
}

void main() {
  if (PASS == pass_coefficients) {
    find_coefficients();
    return;
  }
  picture = group_index();
  row = int(gl_LocalInvocationID.x);
  channel = 4 * take(row, p.columns);
  channel += 4 * p.columns * take(picture, divide_up(p.channels, 4 * p.columns));
  part = take(picture, p.parts);
  rows = THREADS / p.columns;
  count = length_of(part);
  if (PASS == pass_moments) {
    find_moments();
  } else {
    find_results();
  }
}
