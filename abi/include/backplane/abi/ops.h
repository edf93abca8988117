/* The operators. A number's meaning and attributes never change; a new meaning gets a new number.
 *
 * Each is written as (inputs) {attributes}, with optional trailing inputs in brackets and an
 * attribute's default after "=". The graph builder fills in the defaults and makes axes
 * non-negative, so a plugin always finds every attribute. Unless a comment says otherwise, there
 * is one output, and it has the same element type as all the inputs.
 *
 * "Float" is f32, f64, f16 or bf16, "number" is a float or an integer, and an "index" is i32 or
 * i64. Integer arithmetic wraps. Floats follow IEEE 754, except that a subnormal f32, f64 or bf16
 * may count as zero, sums may be taken in any order, and a convolution may spread an infinity or
 * NaN to nearby outputs. f16 and bf16 are computed in f32 or better, and fused nodes may skip the
 * rounding between them. A plugin of ABI 1.1 or later keeps subnormals in elementwise operators,
 * and its convolutions spread nothing beyond their windows.
 *
 * A "composite" need not be implemented: the core rewrites it with simpler operators for a plugin
 * that declines it. */
#ifndef BACKPLANE_ABI_OPS_H
#define BACKPLANE_ABI_OPS_H

#include <stdint.h>

typedef uint32_t bp_op;
enum {
  /* Elementwise (x), on numbers. The sign of NaN is NaN, and so is its RELU. */
  BP_OP_ABS = 1,
  BP_OP_NEG = 2,
  BP_OP_SIGN = 3,
  BP_OP_RELU = 4,
  /* Elementwise (x), on floats, as in C's <math.h>. ROUND takes ties to even. */
  BP_OP_FLOOR = 5,
  BP_OP_CEIL = 6,
  BP_OP_ROUND = 7,
  BP_OP_SQRT = 8,
  BP_OP_EXP = 9,
  BP_OP_EXPM1 = 10,
  BP_OP_LOG = 11,
  BP_OP_LOG1P = 12,
  BP_OP_SIN = 13,
  BP_OP_COS = 14,
  BP_OP_TAN = 15,
  BP_OP_ASIN = 16,
  BP_OP_ACOS = 17,
  BP_OP_ATAN = 18,
  BP_OP_SINH = 19,
  BP_OP_COSH = 20,
  BP_OP_TANH = 21,
  BP_OP_ASINH = 22,
  BP_OP_ACOSH = 23,
  BP_OP_ATANH = 24,
  BP_OP_ERF = 25,
  BP_OP_SIGMOID = 26,
  /* Composites (x), on floats: x (1 + erf(x / sqrt 2)) / 2, and its approximation
   * x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2. */
  BP_OP_GELU = 27,
  BP_OP_GELU_TANH = 28,
  /* (x), on bool. */
  BP_OP_NOT = 29,
  /* (x) {ELEMENT}. To a float it rounds to the nearest. From a float to an integer it truncates
   * and saturates, and NaN gives 0. Between integers it wraps. To bool it is x != 0. */
  BP_OP_CAST = 30,

  /* Elementwise (a, b), on numbers, broadcast as in NumPy. Integer DIV truncates, REM has the sign
   * of a, and both give 0 when b is 0. Integer POW with b < 0 gives 0, unless a is 1 or -1. MAX and
   * MIN give NaN if either side is NaN. */
  BP_OP_ADD = 40,
  BP_OP_SUB = 41,
  BP_OP_MUL = 42,
  BP_OP_DIV = 43,
  BP_OP_REM = 44,
  BP_OP_POW = 45,
  BP_OP_MAX = 46,
  BP_OP_MIN = 47,
  /* (a, b), broadcast, giving bool. EQUAL takes any type, the others numbers. */
  BP_OP_EQUAL = 48,
  BP_OP_LESS = 49,
  BP_OP_LESS_EQUAL = 50,
  /* (a, b), broadcast, on bool. */
  BP_OP_AND = 51,
  BP_OP_OR = 52,
  /* (condition, a, b), broadcast: a where the bool condition holds, else b. */
  BP_OP_SELECT = 53,
  /* (a, b), broadcast, on integers, since ABI 1.1. SHIFT_RIGHT keeps the sign of a signed a. A
   * count b that is negative, or not less than the type's width, shifts every bit out. */
  BP_OP_BIT_AND = 54,
  BP_OP_BIT_OR = 55,
  BP_OP_BIT_XOR = 56,
  BP_OP_SHIFT_LEFT = 57,
  BP_OP_SHIFT_RIGHT = 58,

  /* () {ELEMENT, SHAPE, VALUE}: VALUE everywhere. VALUE is real for floats, else an integer,
   * which for u64 holds its bits. */
  BP_OP_FILL = 60,
  /* () {SHAPE, AXIS=0}: an i64 tensor in which each element is its own position along AXIS. */
  BP_OP_IOTA = 61,
  /* (key) {SHAPE, STREAM=0}: f32 values in [0, 1). The key is i64[2]: a seed and a counter.
   * Element i is (w >> 8) / 2^24, where w is word i % 4 of Philox4x32-10 keyed with the seed (low
   * word first) at the block (i / 4, STREAM, low word of the counter, high word of the counter). */
  BP_OP_RANDOM = 62,

  /* (x) {SHAPE}: the same elements in the same order. */
  BP_OP_RESHAPE = 70,
  /* (x) {AXES}: output axis i is input axis AXES[i]. */
  BP_OP_TRANSPOSE = 71,
  /* (x) {SHAPE}: x broadcast to SHAPE as in NumPy. */
  BP_OP_BROADCAST = 72,
  /* (x) {STARTS, SHAPE, STRIDES=1}: y[i] = x[STARTS + i * STRIDES] on each axis, always within
   * bounds. A stride may be negative. */
  BP_OP_SLICE = 73,
  /* (x, ...) {AXIS}. */
  BP_OP_CONCAT = 74,
  /* (x, value) {STARTS, SHAPE, STRIDES=1}: the reverse of SLICE, with positive strides.
   * y[STARTS + i * STRIDES] = x[i], and the scalar value everywhere else. */
  BP_OP_PAD = 75,
  /* (x, indices) {AXIS=0}: numpy.take; the indices' shape takes the place of AXIS. In all three
   * indexing operators a negative index counts from the end, and one that is still out of range
   * reads as zero and writes nothing. */
  BP_OP_GATHER = 76,
  /* (x, indices) {AXIS=0}: y[i, j] = x[i, indices[i, j]] for AXIS 1. The indices have the rank of
   * x, and no larger an extent on the other axes. y has their shape. */
  BP_OP_GATHER_ELEMENTS = 77,
  /* (x, indices, updates) {AXIS=0, COMBINE=BP_COMBINE_REPLACE}: a copy of x in which
   * y[i, indices[i, j]] is combined with updates[i, j], for AXIS 1. Updates have the indices'
   * shape. Of several replacements for one element, any one wins. Bool can only be replaced. */
  BP_OP_SCATTER_ELEMENTS = 78,
  /* (x) {ELEMENT}, since ABI 1.1: the same bits as another number type of the same size. */
  BP_OP_BITCAST = 79,

  /* (x) {AXES}, on numbers (MEAN: floats). Reduced axes stay, with extent 1; AXES is sorted and
   * may be empty. MAX and MIN give NaN if they meet one. */
  BP_OP_REDUCE_SUM = 80,
  BP_OP_REDUCE_MEAN = 81,
  BP_OP_REDUCE_PROD = 82,
  BP_OP_REDUCE_MAX = 83,
  BP_OP_REDUCE_MIN = 84,
  /* (x) {AXIS=-1}, on numbers: running sums that include the element itself. */
  BP_OP_CUMSUM = 85,
  /* (x) {COUNT, AXIS=-1, LARGEST=1}, on numbers. Two outputs: the COUNT largest or smallest values,
   * best first, and their i64 positions. Ties keep their order. NaN is larger than any number. */
  BP_OP_TOP_K = 86,

  /* (a, b) {TRANSPOSE_A=0, TRANSPOSE_B=0}, on numbers: the matrix product over the last two axes,
   * each pair swapped first if asked. Ranks are 2 or more, and the leading axes broadcast. */
  BP_OP_MATMUL = 90,
  /* (x, w, [bias]) {STRIDES=1, PADS=0, DILATIONS=1, GROUPS=1}, on floats: cross-correlation over
   * one to three spatial axes. x is [N, C, ...], w is [M, C / GROUPS, ...] and bias is [M]. PADS
   * lists the zeros before each spatial axis, then those after each. */
  BP_OP_CONV = 91,
  /* (dy, w) {SHAPE, and CONV's}: CONV's gradient for an x of that SHAPE. This is also the
   * transposed convolution. */
  BP_OP_CONV_INPUT_GRAD = 92,
  /* (x, dy) {SHAPE, and CONV's}: CONV's gradient for a w of that SHAPE. */
  BP_OP_CONV_WEIGHT_GRAD = 93,
  /* (x) {WINDOW, STRIDES=1, PADS=0, DILATIONS=1}, on numbers, with x and PADS as for CONV. Padding
   * takes no part; a window that has nothing else gives -infinity or the lowest integer. NaN wins.
   */
  BP_OP_MAX_POOL = 94,
  /* (x) {MAX_POOL's}: as i64, the row-major position within its channel of each window's first
   * maximum or first NaN, or -1 for a window that has only padding. */
  BP_OP_MAX_POOL_INDEX = 95,
  /* (x, dy) {MAX_POOL's}, on floats: each dy added at that position, in the shape of x. */
  BP_OP_MAX_POOL_GRAD = 96,
  /* (x) {MAX_POOL's, COUNT_PADS=0}, on floats. With COUNT_PADS the padding counts as zeros;
   * without, it takes no part, and a window that has nothing else gives 0. */
  BP_OP_AVG_POOL = 97,
  /* (dy) {SHAPE, and AVG_POOL's}: AVG_POOL's gradient for an x of that SHAPE. */
  BP_OP_AVG_POOL_GRAD = 98,

  /* Composites (x) {AXIS=-1}, on floats. The largest element is subtracted first. */
  BP_OP_SOFTMAX = 110,
  BP_OP_LOG_SOFTMAX = 111,
  /* Composite (x, [scale, [bias]]) {EPSILON=1e-5}, on floats, over the last axis, of which scale
   * and bias are vectors: (x - mean) / sqrt(variance + EPSILON) * scale + bias. */
  BP_OP_LAYER_NORM = 112,
  /* Composite (x, [scale]) {EPSILON=1e-5}, likewise: x / sqrt(mean(x^2) + EPSILON) * scale. */
  BP_OP_RMS_NORM = 113,
  /* Composite (q, k, v, [mask]) {SCALE=1/sqrt(D), CAUSAL=0}, on floats:
   * softmax(q k' SCALE + mask) v, with q [B, H, S, D], k [B, H, T, D], v [B, H, T, E], and a mask
   * of rank 4 that broadcasts to [B, H, S, T]. With CAUSAL, query i sees only keys j <= i. A query
   * whose scores are all -infinity gives zeros. */
  BP_OP_ATTENTION = 114,
  /* Composite (q, k, v, [mask, [visible]]) {SCALE=1/sqrt(D), CAUSAL=0, ZERO_NAN=0}, since ABI 1.1:
   * softmax(select(visible, q k' SCALE, 0) + mask) v, with ATTENTION's shapes and CAUSAL. The bool
   * `visible` broadcasts like the mask. The softmax is the plain one, and so is NaN for a query
   * whose scores are all -infinity, or include NaN or infinity. With ZERO_NAN such a query weighs
   * every value by 0. */
  BP_OP_MASKED_ATTENTION = 115,
  /* Composite (x, r, bias, state, [lengths]) {CELL, REVERSE=0}, on floats, since ABI 1.1: one
   * direction of a recurrent layer with G gates. x [T, B, G H] is each step's input, projected
   * already. r is [G H, H], bias [G H], and state [1, B, H], or for an LSTM [2, B, H]: h, then c.
   * With p = h r' + bias, each step is as BP_CELL_* says. REVERSE goes from the last step to the
   * first. A step t >= lengths[b], which is i32 [B], keeps the state and gives zeros. Two outputs:
   * each step's h as [T, B, H], and the final state. */
  BP_OP_RECURRENT = 116,
  /* Composite (q, k, v, lengths, [mask, [visible]]) {SCALE=1/sqrt(D), CAUSAL=0, ZERO_NAN=0,
   * ZERO_HIDDEN=0}, since ABI 1.1: MASKED_ATTENTION on a KV cache. k is [B, G, T, D] and v
   * [B, G, T, E], and query head h reads head h / (H / G). Row b has lengths[b] keys, which is i64
   * [B] and clamped to [0, T]; the rest of the cache takes no part, whatever it holds. With CAUSAL
   * the queries are the last S of those, and none sees a later key. With ZERO_HIDDEN a query whose
   * scores are all -infinity gives zeros. q, the mask, and k and v together may each be f32, f16 or
   * bf16; the result is as q. */
  BP_OP_CACHED_ATTENTION = 117,
  /* Composite (cache, x, starts), on floats, since ABI 1.1: the cache [B, G, T, D], with x
   * [B, G, S, D] CAST to its type and written along axis 2 from starts[b] on, which is i64 [B].
   * What falls outside is dropped. If the result replaces the cache, a plugin should touch nothing
   * else of it. */
  BP_OP_CACHE_UPDATE = 118,
  /* Composite (x, cos, sin), on floats, since ABI 1.1: x cos + CONCAT(-b, a) sin, where a and b
   * are the halves of x's last axis. All have rank 4 and one even last extent, and cos and sin
   * broadcast to x. */
  BP_OP_ROTARY = 119,

  /* Optimizer steps: composites on floats. The rate and step are scalars, and the other inputs
   * share one shape. The outputs are the new p, then each new state in the inputs' order.
   *
   * (p, g, velocity, rate) {MOMENTUM=0, WEIGHT_DECAY=0}:
   *   velocity = MOMENTUM velocity + g + WEIGHT_DECAY p;  p -= rate velocity */
  BP_OP_SGD_STEP = 120,
  /* (p, g, m, v, rate, step) {BETA1=0.9, BETA2=0.999, EPSILON=1e-8, WEIGHT_DECAY=0}, step from 1:
   *   m = BETA1 m + (1 - BETA1) g;  v = BETA2 v + (1 - BETA2) g^2
   *   p = p (1 - rate WEIGHT_DECAY)
   *       - rate m / (1 - BETA1^step) / (sqrt(v / (1 - BETA2^step)) + EPSILON) */
  BP_OP_ADAMW_STEP = 121,
  /* (p, g, v, u, rate) {RHO=0.9, EPSILON=1e-6, WEIGHT_DECAY=0}:
   *   g += WEIGHT_DECAY p;  v = RHO v + (1 - RHO) g^2;  d = g sqrt(u + EPSILON) / sqrt(v + EPSILON)
   *   u = RHO u + (1 - RHO) d^2;  p -= rate d */
  BP_OP_ADADELTA_STEP = 122,

  /* Training: composites on floats, since ABI 1.1. The outputs of a gradient have the shapes of the
   * inputs that they belong to.
   *
   * (x, scale, bias) {EPSILON=1e-5}: LAYER_NORM's formula over all axes of x [N, C, ...] but the
   * second, with a scale and bias [C]. Three outputs: that, the mean [C] and the variance [C]. */
  BP_OP_BATCH_NORM = 123,
  /* (x, dy, scale, mean, variance) {EPSILON=1e-5}: BATCH_NORM's gradients for x, the scale and the
   * bias. With r = 1 / sqrt(variance + EPSILON) and n = (x - mean) r, they are
   * (dy - mean(dy) - n mean(dy n)) r scale, sum(dy n) and sum(dy). */
  BP_OP_BATCH_NORM_GRAD = 124,
  /* (x, dy, scale) {EPSILON=1e-5}: LAYER_NORM's gradients for x, the scale and the bias, and
   * RMS_NORM's for x and the scale. */
  BP_OP_LAYER_NORM_GRAD = 125,
  BP_OP_RMS_NORM_GRAD = 126,
  /* (x, dy), of one shape: dy times the slope of GELU at x. */
  BP_OP_GELU_GRAD = 127,
  /* (q, k, v, y, dy, [mask]) {ATTENTION's}: its gradients for q, k and v, given its result y. With
   * its weights p, and s = p (dy v' - sum(dy y)) SCALE, they are s k, s' q and p' dy. */
  BP_OP_ATTENTION_GRAD = 128,

  /* Quantization: composites, since ABI 1.1. A plugin keeps no widened copy of a constant that they
   * read. What is "per channel" is a scalar, or has one element for each column or filter.
   *
   * (x, scale, zero), broadcast: ROUND(x / scale) + zero, CAST to the type of zero, which is an
   * integer of 8 or 16 bits. x and scale are floats of one type. The quotient is correctly rounded,
   * to f32 or for f64 to that, so that all devices agree. */
  BP_OP_QUANTIZE = 130,
  /* (q, scale, zero), broadcast: (q - zero) scale, in the float type of scale. q and zero have one
   * type: an integer of 8 or 16 bits, whose difference is exact, or i32. */
  BP_OP_DEQUANTIZE = 131,
  /* (x) {BITS}, on i8 and u8: each byte of the last axis becomes its 8 / BITS fields of 2 or 4
   * bits, the lowest first. Those of an i8 are signed. */
  BP_OP_UNPACK = 132,
  /* (a, b, a_zero, b_zero, [scale, [bias]]) {TRANSPOSE_B=0}: MATMUL of a - a_zero and b - b_zero,
   * plus bias, summed exactly in i32. Each of a and b is i8 or u8, as is its zero. a_zero is a
   * scalar. b_zero, the f32 scale and the i32 bias are per channel. The result is that sum, or with
   * a scale the f32 product of the two. */
  BP_OP_QUANTIZED_MATMUL = 133,
  /* (x, w, x_zero, w_zero, [scale, [bias]]) {CONV's}: the same for CONV. Padding adds nothing. */
  BP_OP_QUANTIZED_CONV = 134,
  /* (a, w, scale, [zero]) {BITS, BLOCK, LOOKUP=0, QUANTIZE_A=0}: floats a [..., K] times the
   * transpose of weights [N, K], giving [..., N]. Each row of weights is cut into J blocks of
   * BLOCK, a multiple of 16; the last may reach past K. w is u8 [N, J, BLOCK BITS / 8], with
   * unsigned fields of 2, 4 or 8 bits, the lowest first. A weight is (field - zero) scale, where
   * scale is [N, J] of the type of a. zero is likewise, or u8 [N, ceil(J BITS / 8)] and packed as w
   * is; without one it is 2^(BITS - 1). With LOOKUP, the last input is instead a table of 2^BITS
   * floats, and a weight is table[field] scale. QUANTIZE_A permits rounding a to multiples of 1/127
   * of the largest magnitude in a part of its row. */
  BP_OP_BLOCK_MATMUL = 135
};

typedef uint32_t bp_attr;
enum {
  /* Lists of integers. */
  BP_ATTR_SHAPE = 1,
  BP_ATTR_AXES = 2,
  BP_ATTR_STARTS = 3,
  BP_ATTR_STRIDES = 4,
  BP_ATTR_PADS = 5,
  BP_ATTR_DILATIONS = 6,
  BP_ATTR_WINDOW = 7,
  /* Single integers. */
  BP_ATTR_AXIS = 20,
  BP_ATTR_ELEMENT = 21,
  BP_ATTR_GROUPS = 22,
  BP_ATTR_COMBINE = 23,
  BP_ATTR_COUNT = 24,
  BP_ATTR_STREAM = 25,
  BP_ATTR_BITS = 26,
  BP_ATTR_BLOCK = 27,
  BP_ATTR_CELL = 28,
  /* 0 or 1. */
  BP_ATTR_LARGEST = 40,
  BP_ATTR_TRANSPOSE_A = 41,
  BP_ATTR_TRANSPOSE_B = 42,
  BP_ATTR_COUNT_PADS = 43,
  BP_ATTR_CAUSAL = 44,
  BP_ATTR_ZERO_NAN = 45,
  BP_ATTR_REVERSE = 46,
  BP_ATTR_LOOKUP = 47,
  BP_ATTR_QUANTIZE_A = 48,
  BP_ATTR_ZERO_HIDDEN = 49,
  /* Single reals. */
  BP_ATTR_VALUE = 60,
  BP_ATTR_EPSILON = 61,
  BP_ATTR_SCALE = 62,
  BP_ATTR_MOMENTUM = 63,
  BP_ATTR_WEIGHT_DECAY = 64,
  BP_ATTR_BETA1 = 65,
  BP_ATTR_BETA2 = 66,
  BP_ATTR_RHO = 67
};

/* The values of BP_ATTR_COMBINE. */
enum {
  BP_COMBINE_REPLACE = 0,
  BP_COMBINE_ADD = 1,
  BP_COMBINE_MUL = 2,
  BP_COMBINE_MAX = 3,
  BP_COMBINE_MIN = 4
};

/* The values of BP_ATTR_CELL. The gates are in the order listed, and each stands for its part of
 * x + p. s is the sigmoid. */
enum {
  /* i, o, f, g:  c = s(f) c + s(i) tanh(g);  h = s(o) tanh(c) */
  BP_CELL_LSTM = 0,
  /* z, r, n:  h = (1 - s(z)) tanh(x_n + s(r) p_n) + s(z) h */
  BP_CELL_GRU = 1,
  /* The same, but with tanh(x_n + (s(r) h) r_n' + bias_n), where r_n is the last third of r. */
  BP_CELL_GRU_RESET_FIRST = 2,
  /* h = tanh(x + p), and h = RELU(x + p). */
  BP_CELL_TANH = 3,
  BP_CELL_RELU = 4
};

#endif
