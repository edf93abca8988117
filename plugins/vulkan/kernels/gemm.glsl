// What the GEMM shaders share: where the operands' elements lie, and the epilogue. Operands: a, b,
// the scale of the weights or of the sums, the weights' zero, a's zero, bias, residual, y.
#ifdef F32
#include "activation.glsl"
#endif

PARAMETERS(GemmParameters);
DEFINE_OFFSETS(batch_offsets, p.batch)

CONSTANT(0) uint A = BP_F32;
CONSTANT(1) uint A_KIND = operand_matrix;
CONSTANT(2) bool A_ALONG_K = true;
CONSTANT(3)
bool A_IS_VECTOR = false;  // Whether each run is aligned, and all inside or all outside.
CONSTANT(4) uint B = BP_F32;
CONSTANT(5) uint B_KIND = operand_matrix;
CONSTANT(6) bool B_ALONG_K = true;
CONSTANT(7) bool B_IS_VECTOR = false;
CONSTANT(8) uint Y = BP_F32;
CONSTANT(9) bool Y_IS_VECTOR = false;
CONSTANT(10) uint BIAS = 0;
CONSTANT(11) uint RESIDUAL = 0;
CONSTANT(12) uint ACTIVATION = 0;
CONSTANT(13) bool IS_SPLIT = false;  // Then y gets each split's sums, dense and as they are.
CONSTANT(14) bool IS_TRANSPOSED_CONV = false;
CONSTANT(15) bool IS_QUANTIZED = false;
CONSTANT(16) uint SCALE = 0;
CONSTANT(17) uint ZEROS = zero_middle;
CONSTANT(18) int BITS = 4;
// A shader's own constants start at 19.

// The workgroup's part of the product.
int first_m, first_n, first_k, end_k;
int a_start, b_start, y_start, first_channel;

void locate_matrix(int matrix) {
  const Offsets offsets = batch_offsets(matrix);
  a_start = offsets[0];
  b_start = offsets[1];
  y_start = offsets[2];
  first_channel = offsets[3];
}

// Tiles are taken in bands of rows, so that those in work at one time share their operands.
void locate_tile(int tile_m, int tile_n) {
  const int band = 8;
  int matrix = group_index();
  int tile = take(matrix, p.tiles_m * p.tiles_n);
  const int split = IS_SPLIT ? take(matrix, p.splits) : 0;
  int column = take(tile, band * p.tiles_n);
  first_m = (tile * band + take(column, min(band, p.tiles_m - tile * band))) * tile_m;
  first_n = column * tile_n;
  first_k = split * p.split_length;
  end_k = first_k + min(p.split_length, p.k - first_k);
  locate_matrix(matrix);
  if (IS_SPLIT) y_start = (split * p.batch.count + matrix) * p.m * p.n;
}

// These give an element's offset, and whether it lies in the tensor, rather than in the padding or
// past the end.
bool locate_a(int line, int along, out int offset) {
  bool is_inside = line < (A_ALONG_K ? p.lines : end_k) && along < (A_ALONG_K ? end_k : p.m);
  if (A_KIND == operand_matrix) {
    offset = a_start + line * p.a.line_stride + (A_IS_VECTOR ? along : along * p.a.run_stride);
    return is_inside;
  }
  offset = a_start + take(along, p.channels) * p.a.run_stride;
  [[unroll]] for (int i = 2; i >= (A_KIND == operand_im2col_3d ? 0 : 1); --i) {
    const WindowAxis axis = p.window[i];
    int place = take(line, axis.positions) * axis.step + axis.start +
                take(along, axis.taps) * axis.dilation;
    if (IS_TRANSPOSED_CONV && (place < 0 || take(place, axis.divisor) != 0)) is_inside = false;
    if (uint(place) >= uint(axis.extent)) is_inside = false;
    offset += place * axis.stride;
  }
  offset += line * p.a.line_stride;
  return is_inside;
}

bool locate_b(int line, int along, out int offset) {
  offset = b_start + line * p.b.line_stride + (B_IS_VECTOR ? along : along * p.b.run_stride);
  return line < (B_ALONG_K ? p.n : end_k) && along < (B_ALONG_K ? end_k : p.n);
}

#ifdef F32
// The scale and the zero point of the weight at k in a row.
vec2 block_of(int row, int k) {
  const int block = quotient(k, p.block);
  float zero = float(1 << (BITS - 1));
  if (ZEROS == zero_floats) zero = load(at[3], row * p.blocks + block, SCALE);
  if (ZEROS == zero_packed) {
    const int byte = row * divide_up(p.blocks * BITS, 8) + block * BITS / 8;
    zero = float(
        bitfieldExtract(uint(Byte(address_of(at[3], byte, 1)).value), block * BITS & 7, BITS));
  }
  return vec2(load(at[2], row * p.blocks + block, SCALE), zero);
}

uint64_t fields_at(int row, int k) {
  return address_of(at[1], row, p.b.line_stride) + uint(k) / uint(8 / BITS);
}

// The four weights in the low bits of `fields`, before their scale.
vec4 unscaled(uint fields, float zero) {
  const uint mask = (1u << BITS) - 1u;
  // As a constant, this vector trips the validation layers when they specialize the shader.
  uvec4 starts = uvec4(0, 1, 2, 3);
  starts *= BITS;
  if (ZEROS == zero_lookup) {
    const ivec4 each = ivec4(uvec4(fields) >> starts & mask);
    return vec4(load(at[3], each.x, SCALE), load(at[3], each.y, SCALE), load(at[3], each.z, SCALE),
                load(at[3], each.w, SCALE));
  }
  // Converting an integer is slow. Under the right exponent, a field is a float's units where it
  // is.
  const uvec4 places = starts & 15u;
  const uvec4 words = uvec4(fields) >> (starts - places), bases = 150u - places << 23;
  precise vec4 offsets = uintBitsToFloat(bases) + (ZEROS == zero_floats ? 0 : zero);
  precise vec4 weights = uintBitsToFloat(words & uvec4(mask) << places | bases) - offsets;
  if (ZEROS == zero_floats) weights -= zero;
  return weights;
}

// Those from k on, a multiple of four.
vec4 dequantized(int row, int k) {
  if (row >= p.n || k >= end_k) return vec4(0);
  const vec2 block = block_of(row, k);
  const uint64_t address = fields_at(row, k);
  const vec4 weights =
      block.x * unscaled(Word(address & ~3ul).value >> 8 * (uint(address) & 3u), block.y);
  return mix(vec4(0), weights, lessThan(k + ivec4(0, 1, 2, 3), ivec4(end_k)));
}
#endif

int offset_in_y(int m, int n) { return y_start + m * (IS_SPLIT ? p.n : p.y_stride) + n; }

// What the sums of four columns from n on are multiplied by, after their bias.
T4 gain_at(int n) {
#ifdef F32
  if (IS_SPLIT || RESIDUAL == 0 || B_KIND == operand_blocks) return vec4(1);
  return SCALE != 0 ? gather4(at[2], first_channel + n, 1, p.n - n, SCALE) : vec4(p.gain);
#else
  return T4(1);
#endif
}

// What is added to the sums of four columns from n on.
T4 bias_at(int n) {
  if (BIAS == 0 || n >= p.n) return T4(0);
#ifdef I32
  return gather4(at[5], (first_channel + n) * p.bias_stride, p.bias_stride, p.n - n, BIAS);
#else
  return load_some(at[5], first_channel + n, BIAS, Y_IS_VECTOR, p.n - n);
#endif
}

// Past the edges it repeats what is there. Without a branch, several of these loads can overlap.
T4 residual_at(int m, int n) {
  if (RESIDUAL == 0) return T4(0);
  if (n >= p.n) n = 0;
  return load_some(at[6], y_start + min(m, p.m - 1) * p.residual_stride + n, RESIDUAL, Y_IS_VECTOR,
                   p.n - n);
}

// Stores four results, of which the addends are a part already.
void activate_and_store(int m, int n, T4 y) {
#ifdef F32
  y = activate(y, ACTIVATION, p.activation);
#endif
  if (m < p.m && n < p.n) {
#ifdef I32
    if (SCALE != 0) {
      const ivec4 scales =
          gather4(at[2], (first_channel + n) * p.scale_stride, p.scale_stride, p.n - n, BP_I32);
      y = floatBitsToInt(vec4(y) * intBitsToFloat(scales));
    }
#endif
    store_some(at[7], offset_in_y(m, n), Y, Y_IS_VECTOR, p.n - n, y);
  }
}

void finish(int m, int n, T4 sums) {
  activate_and_store(m, n, (sums + bias_at(n)) * gain_at(n) + residual_at(m, n));
}
