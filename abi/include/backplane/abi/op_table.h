/* The one table of operators. <backplane/abi/ops.h> says what each computes. Ask for an operator's
 * class, and never compare its number with a range: a later minor may put new ones anywhere. */
#ifndef BACKPLANE_ABI_OP_TABLE_H
#define BACKPLANE_ABI_OP_TABLE_H

#include <backplane/abi/ops.h>

typedef uint32_t bp_op_class;
enum {
  BP_CLASS_UNKNOWN = 0,
  /* The five elementwise classes. */
  BP_CLASS_UNARY = 1,
  BP_CLASS_CAST = 2,
  BP_CLASS_BINARY = 3,     /* The result has the type of both inputs. */
  BP_CLASS_COMPARISON = 4, /* The result is bool. */
  BP_CLASS_SELECT = 5,

  BP_CLASS_SOURCE = 6,   /* Makes elements from attributes or a key. */
  BP_CLASS_VIEW = 7,     /* Only changes how its input is addressed. */
  BP_CLASS_MOVEMENT = 8, /* Copies elements to places that the attributes decide. */
  BP_CLASS_INDEXING = 9, /* The same, to places that an input decides. */
  BP_CLASS_REDUCTION = 10,
  BP_CLASS_SCAN = 11, /* Works along one axis, and keeps it. */
  BP_CLASS_MATMUL = 12,
  BP_CLASS_CONVOLUTION = 13,
  BP_CLASS_POOLING = 14,
  BP_CLASS_NORMALIZATION = 15,
  BP_CLASS_ATTENTION = 16,
  BP_CLASS_RECURRENT = 17,
  BP_CLASS_QUANTIZATION = 18,
  BP_CLASS_OPTIMIZER = 19,
  BP_CLASS_POSITIONAL = 20, /* Turns or places a token's heads by its position. */
  BP_CLASS_TRAINING = 21
};

/* Calls P for each primitive and C for each composite, in order of number, with
 *
 *   constant, name, class, ABI minor, fewest inputs, most inputs, types, shape rule, (attributes)
 *
 * The types are those of the first input. The last three columns hold words that the core defines,
 * as it defines an expansion under each composite's name. */
/* clang-format off */
#define BP_OPERATORS(P, C)                                                                         \
  P(ABS, abs, UNARY, 0, 1, 1, numbers, unary, ())                                                  \
  P(NEG, neg, UNARY, 0, 1, 1, numbers, unary, ())                                                  \
  P(SIGN, sign, UNARY, 0, 1, 1, numbers, unary, ())                                                \
  P(RELU, relu, UNARY, 0, 1, 1, numbers, unary, ())                                                \
  P(FLOOR, floor, UNARY, 0, 1, 1, floats, unary, ())                                               \
  P(CEIL, ceil, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(ROUND, round, UNARY, 0, 1, 1, floats, unary, ())                                               \
  P(SQRT, sqrt, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(EXP, exp, UNARY, 0, 1, 1, floats, unary, ())                                                   \
  P(EXPM1, expm1, UNARY, 0, 1, 1, floats, unary, ())                                               \
  P(LOG, log, UNARY, 0, 1, 1, floats, unary, ())                                                   \
  P(LOG1P, log1p, UNARY, 0, 1, 1, floats, unary, ())                                               \
  P(SIN, sin, UNARY, 0, 1, 1, floats, unary, ())                                                   \
  P(COS, cos, UNARY, 0, 1, 1, floats, unary, ())                                                   \
  P(TAN, tan, UNARY, 0, 1, 1, floats, unary, ())                                                   \
  P(ASIN, asin, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(ACOS, acos, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(ATAN, atan, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(SINH, sinh, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(COSH, cosh, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(TANH, tanh, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  P(ASINH, asinh, UNARY, 0, 1, 1, floats, unary, ())                                               \
  P(ACOSH, acosh, UNARY, 0, 1, 1, floats, unary, ())                                               \
  P(ATANH, atanh, UNARY, 0, 1, 1, floats, unary, ())                                               \
  P(ERF, erf, UNARY, 0, 1, 1, floats, unary, ())                                                   \
  P(SIGMOID, sigmoid, UNARY, 0, 1, 1, floats, unary, ())                                           \
  C(GELU, gelu, UNARY, 0, 1, 1, floats, unary, ())                                                 \
  C(GELU_TANH, gelu_tanh, UNARY, 0, 1, 1, floats, unary, ())                                       \
  P(NOT, not, UNARY, 0, 1, 1, booleans, unary, ())                                                 \
  P(CAST, cast, CAST, 0, 1, 1, any, cast, (element))                                               \
  P(ADD, add, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(SUB, sub, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(MUL, mul, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(DIV, div, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(REM, rem, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(POW, pow, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(MAX, max, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(MIN, min, BINARY, 0, 2, 2, numbers, binary, ())                                                \
  P(EQUAL, equal, COMPARISON, 0, 2, 2, any, comparison, ())                                        \
  P(LESS, less, COMPARISON, 0, 2, 2, numbers, comparison, ())                                      \
  P(LESS_EQUAL, less_equal, COMPARISON, 0, 2, 2, numbers, comparison, ())                          \
  P(AND, and, BINARY, 0, 2, 2, booleans, binary, ())                                               \
  P(OR, or, BINARY, 0, 2, 2, booleans, binary, ())                                                 \
  P(SELECT, select, SELECT, 0, 3, 3, booleans, select, ())                                         \
  P(BIT_AND, bit_and, BINARY, 1, 2, 2, integers, binary, ())                                       \
  P(BIT_OR, bit_or, BINARY, 1, 2, 2, integers, binary, ())                                         \
  P(BIT_XOR, bit_xor, BINARY, 1, 2, 2, integers, binary, ())                                       \
  P(SHIFT_LEFT, shift_left, BINARY, 1, 2, 2, integers, binary, ())                                 \
  P(SHIFT_RIGHT, shift_right, BINARY, 1, 2, 2, integers, binary, ())                               \
  P(FILL, fill, SOURCE, 0, 0, 0, any, fill, (element, shape, value))                               \
  P(IOTA, iota, SOURCE, 0, 0, 0, any, iota, (shape, first_axis))                                   \
  P(RANDOM, random, SOURCE, 0, 1, 1, any, random, (shape, stream))                                 \
  P(RESHAPE, reshape, VIEW, 0, 1, 1, any, reshape, (shape))                                        \
  P(TRANSPOSE, transpose, VIEW, 0, 1, 1, any, transpose, (axes))                                   \
  P(BROADCAST, broadcast, VIEW, 0, 1, 1, any, broadcast, (shape))                                  \
  P(SLICE, slice, VIEW, 0, 1, 1, any, slice, (starts, shape, strides))                             \
  P(CONCAT, concat, MOVEMENT, 0, 1, UINT32_MAX, any, concatenate, (axis))                          \
  P(PAD, pad, MOVEMENT, 0, 2, 2, any, pad, (starts, shape, strides))                               \
  P(GATHER, gather, INDEXING, 0, 2, 2, any, gather, (first_axis))                                  \
  P(GATHER_ELEMENTS, gather_elements, INDEXING, 0, 2, 2, any, gather_elements, (first_axis))       \
  P(SCATTER_ELEMENTS, scatter_elements, INDEXING, 0, 3, 3, any, scatter_elements,                  \
    (first_axis, combine))                                                                         \
  P(BITCAST, bitcast, MOVEMENT, 1, 1, 1, numbers, bitcast, (element))                              \
  P(REDUCE_SUM, reduce_sum, REDUCTION, 0, 1, 1, numbers, reduce, (axes))                           \
  P(REDUCE_MEAN, reduce_mean, REDUCTION, 0, 1, 1, floats, reduce, (axes))                          \
  P(REDUCE_PROD, reduce_prod, REDUCTION, 0, 1, 1, numbers, reduce, (axes))                         \
  P(REDUCE_MAX, reduce_max, REDUCTION, 0, 1, 1, numbers, reduce, (axes))                           \
  P(REDUCE_MIN, reduce_min, REDUCTION, 0, 1, 1, numbers, reduce, (axes))                           \
  P(CUMSUM, cumsum, SCAN, 0, 1, 1, numbers, along_axis, (last_axis))                               \
  P(TOP_K, top_k, SCAN, 0, 1, 1, numbers, top_k, (count, last_axis, largest))                      \
  P(MATMUL, matmul, MATMUL, 0, 2, 2, numbers, matmul, (transpose_a, transpose_b))                  \
  P(CONV, conv, CONVOLUTION, 0, 2, 3, floats, conv, (strides, pads, dilations, groups))            \
  P(CONV_INPUT_GRAD, conv_input_grad, CONVOLUTION, 0, 2, 2, floats, conv_input_grad,               \
    (shape, strides, pads, dilations, groups))                                                     \
  P(CONV_WEIGHT_GRAD, conv_weight_grad, CONVOLUTION, 0, 2, 2, floats, conv_weight_grad,            \
    (shape, strides, pads, dilations, groups))                                                     \
  P(MAX_POOL, max_pool, POOLING, 0, 1, 1, numbers, pool, (window, strides, pads, dilations))       \
  P(MAX_POOL_INDEX, max_pool_index, POOLING, 0, 1, 1, numbers, max_pool_index,                     \
    (window, strides, pads, dilations))                                                            \
  P(MAX_POOL_GRAD, max_pool_grad, POOLING, 0, 2, 2, floats, max_pool_grad,                         \
    (window, strides, pads, dilations))                                                            \
  P(AVG_POOL, avg_pool, POOLING, 0, 1, 1, floats, pool,                                            \
    (window, strides, pads, dilations, count_pads))                                                \
  P(AVG_POOL_GRAD, avg_pool_grad, POOLING, 0, 1, 1, floats, avg_pool_grad,                         \
    (shape, window, strides, pads, dilations, count_pads))                                         \
  C(SOFTMAX, softmax, NORMALIZATION, 0, 1, 1, floats, along_axis, (last_axis))                     \
  C(LOG_SOFTMAX, log_softmax, NORMALIZATION, 0, 1, 1, floats, along_axis, (last_axis))             \
  C(LAYER_NORM, layer_norm, NORMALIZATION, 0, 1, 3, floats, norm, (norm_epsilon))                  \
  C(RMS_NORM, rms_norm, NORMALIZATION, 0, 1, 2, floats, norm, (norm_epsilon))                      \
  C(ATTENTION, attention, ATTENTION, 0, 3, 4, floats, attention, (scale, causal))                  \
  C(MASKED_ATTENTION, masked_attention, ATTENTION, 1, 3, 5, floats, attention,                     \
    (scale, causal, zero_nan))                                                                     \
  C(RECURRENT, recurrent, RECURRENT, 1, 4, 5, floats, recurrent, (cell, reverse))                  \
  C(CACHED_ATTENTION, cached_attention, ATTENTION, 1, 4, 6, floats, cached_attention,              \
    (scale, causal, zero_nan, zero_hidden))                                                        \
  C(CACHE_UPDATE, cache_update, POSITIONAL, 1, 3, 3, floats, cache_update, ())                     \
  C(ROTARY, rotary, POSITIONAL, 1, 3, 3, floats, rotary, ())                                       \
  C(SGD_STEP, sgd_step, OPTIMIZER, 0, 4, 4, floats, step_with_one_state, (momentum, weight_decay)) \
  C(ADAMW_STEP, adamw_step, OPTIMIZER, 0, 6, 6, floats, step_with_two_states,                      \
    (beta1, beta2, adamw_epsilon, weight_decay))                                                   \
  C(ADADELTA_STEP, adadelta_step, OPTIMIZER, 0, 5, 5, floats, step_with_two_states,                \
    (rho, adadelta_epsilon, weight_decay))                                                         \
  C(BATCH_NORM, batch_norm, TRAINING, 1, 3, 3, floats, batch_norm, (norm_epsilon))                 \
  C(BATCH_NORM_GRAD, batch_norm_grad, TRAINING, 1, 5, 5, floats, batch_norm_grad, (norm_epsilon))  \
  C(LAYER_NORM_GRAD, layer_norm_grad, TRAINING, 1, 3, 3, floats, layer_norm_grad, (norm_epsilon))  \
  C(RMS_NORM_GRAD, rms_norm_grad, TRAINING, 1, 3, 3, floats, rms_norm_grad, (norm_epsilon))        \
  C(GELU_GRAD, gelu_grad, TRAINING, 1, 2, 2, floats, input_gradient, ())                           \
  C(ATTENTION_GRAD, attention_grad, TRAINING, 1, 5, 6, floats, attention_grad, (scale, causal))    \
  C(QUANTIZE, quantize, QUANTIZATION, 1, 3, 3, floats, quantize, ())                               \
  C(DEQUANTIZE, dequantize, QUANTIZATION, 1, 3, 3, integers, dequantize, ())                       \
  C(UNPACK, unpack, QUANTIZATION, 1, 1, 1, bytes, unpack, (bits))                                  \
  C(QUANTIZED_MATMUL, quantized_matmul, QUANTIZATION, 1, 4, 6, bytes, quantized_matmul,            \
    (transpose_b))                                                                                 \
  C(QUANTIZED_CONV, quantized_conv, QUANTIZATION, 1, 4, 6, bytes, quantized_conv,                  \
    (strides, pads, dilations, groups))                                                            \
  C(BLOCK_MATMUL, block_matmul, QUANTIZATION, 1, 3, 4, floats, block_matmul,                       \
    (bits, block, lookup, quantize_a))
/* clang-format on */

typedef struct bp_op_facts {
  bp_op_class op_class;
  uint32_t minor; /* The minor version of the ABI that brought it. */
  int is_composite;
} bp_op_facts;

/* All 0 for a number that these headers do not know. */
static inline bp_op_facts bp_op_facts_of(bp_op op) {
#define BP_DETAIL_PRIMITIVE(constant, name, kind, minor, ...) \
  {BP_OP_##constant, {BP_CLASS_##kind, minor, 0}},
#define BP_DETAIL_COMPOSITE(constant, name, kind, minor, ...) \
  {BP_OP_##constant, {BP_CLASS_##kind, minor, 1}},
  static const struct {
    bp_op op;
    bp_op_facts facts;
  } rows[] = {BP_OPERATORS(BP_DETAIL_PRIMITIVE, BP_DETAIL_COMPOSITE)};
#undef BP_DETAIL_PRIMITIVE
#undef BP_DETAIL_COMPOSITE
  const bp_op_facts unknown = {BP_CLASS_UNKNOWN, 0, 0};
  uint32_t low = 0, high = sizeof rows / sizeof rows[0];
  while (low < high) {
    const uint32_t middle = (low + high) / 2;
    if (rows[middle].op == op) return rows[middle].facts;
    if (rows[middle].op < op) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return unknown;
}

static inline bp_op_class bp_op_class_of(bp_op op) { return bp_op_facts_of(op).op_class; }
static inline uint32_t bp_op_minor(bp_op op) { return bp_op_facts_of(op).minor; }
static inline int bp_op_is_composite(bp_op op) { return bp_op_facts_of(op).is_composite; }

/* Whether each element of the result follows from those at its place in the broadcast inputs. */
static inline int bp_op_is_elementwise(bp_op op) {
  const bp_op_class kind = bp_op_class_of(op);
  return kind == BP_CLASS_UNARY || kind == BP_CLASS_CAST || kind == BP_CLASS_BINARY ||
         kind == BP_CLASS_COMPARISON || kind == BP_CLASS_SELECT;
}

#endif
