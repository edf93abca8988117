// What each plugin compiles for its own instruction set. Kernels work on one thread, allocate
// nothing, and need no more alignment than an element's.
#pragma once

#include <backplane/abi/ops.h>
#include <backplane/abi/types.h>

#include <backplane/abi/span.hpp>

#include "index.hpp"

namespace backplane::cpu {

/// The floats in a vector.
extern const Index vector_lanes;
/// A product is computed in tiles of this many rows and columns, which stay in registers.
inline constexpr int tile_rows = 6;
extern const Index panel_width;

// Copies.

/// The distances between a matrix's rows and between its columns.
struct Steps {
  Index row;
  Index column;
};

/// Copies a matrix of elements of `size` bytes between any two layouts.
void copy_matrix(void* target, Steps to, const void* source, Steps from, Index rows, Index columns,
                 Index size);

// Elementwise operators.

/// Computes `count` results from as many elements of each operand that the operator has. The
/// result may be in the very place of an operand.
using Map = void (*)(void* result, const void* a, const void* b, const void* c, Index count);

/// The operator on float32, or null if it has no vector form.
Map find_vector_map(bp_op op);

/// Elements `4 * blocks.begin` onwards of BP_OP_RANDOM, of which there are `count` in all.
void fill_random(float* all, Index count, const std::int64_t* key, std::uint32_t stream,
                 Range blocks);

// Products.

/// What is applied to a float32 result before it leaves the cache.
struct Activation {
  enum class Kind { none, clamp, gelu, gelu_tanh, sigmoid, tanh, silu, hard_sigmoid, hard_swish };

  Kind kind = Kind::none;
  float low = 0;    ///< Of clamp, and of the gate of the hard kinds, which is
  float high = 0;   ///< clamp(slope x + shift).
  float slope = 0;  ///< Of silu too, which is x sigmoid(slope x).
  float shift = 0;
};

/// Applies the activation in place to `columns` elements at each of the offsets.
void activate(const Activation& activation, float* values, Span<const Index> rows, Index columns);

/// A stretch of the axis that a product sums over.
struct Run {
  Index offset;
  Index length;
};

/// c = activation(a b + bias + addend). The rows of `a` and its runs may lie anywhere, which makes
/// a convolution a product with no copy of its input.
struct Block {
  Index rows = 0;
  Index columns = 0;

  /// Element t of a run of row i is at a[a_rows[i] + run.offset + t * a_step].
  const void* a = nullptr;
  const Index* a_rows = nullptr;
  Span<const Run> runs;
  Index a_step = 1;

  /// Element (k, j) is at b[j / panel_width * b_panel + k * b_step + j % panel_width]. Whole
  /// vectors are read, so the last one must exist.
  const void* b = nullptr;
  Index b_step = 0;
  Index b_panel = 0;
  /// The `b` of the next block, to be fetched into the cache meanwhile, or null.
  const void* next_b = nullptr;

  /// Element (i, j) is at c[c_rows[i] + j], and likewise in the addend, which may be `c` or null.
  void* c = nullptr;
  const Index* c_rows = nullptr;
  const void* addend = nullptr;
  const void* bias = nullptr;
  Activation activation;
};

using Multiply = void (*)(const Block& block);

void multiply_floats(const Block& block);
/// From this `a_step` on, blocks are fastest if they are no deeper than `deepest_far`.
inline constexpr Index far_step = 128;
inline constexpr Index deepest_far = 128;

/// For one column, with `a_step` and `b_step` both 1. Nothing is read past the end of `b`.
void multiply_by_column(const Block& block);

/// Multiplies in bfloat16 and sums in float32; null if that is no faster for so many rows on this
/// CPU. `a_step` is 1, and `b` holds rows 2 k and 2 k + 1 as a pair in the place of row k's float.
Multiply find_multiply_pairs(Index rows);
inline constexpr Index deepest_pairs = 1024;

// Convolutions that are not one product.

/// Pixels of a channels-last result: y = activation(sum + bias + addend), for some channels.
struct Destination {
  float* y;
  const float* addend;  ///< Laid out as `y`, or null.
  const float* bias;    ///< Or null.
  Index channels;
  Activation activation;
};

/// The channels that a depthwise convolution takes at once. It divides panel_width.
extern const Index depthwise_group;

/// Pixel i is the sum over the taps t of x[windows[i] + taps[t]] * weights[t * panel_width], and
/// goes to y[pixels[i]]. Both `x` and the weights have a whole group of channels.
void convolve_depthwise(const Destination& to, Span<const Index> pixels, const float* x,
                        const Index* windows, Span<const Index> taps, const float* weights);

/// y[c] += the sum over i of a[a_rows[i] + c] * b[b_rows[i] + c].
void add_channel_products(float* y, const float* a, const Index* a_rows, const float* b,
                          const Index* b_rows, Index rows, Index channels);

/// Winograd's F(4 x 4, 3 x 3) makes a tile of 16 output pixels from a patch of 36 input pixels with
/// 36 multiplications, at as many points. The values of one point lie `step` after the last one's.
inline constexpr int winograd_tile = 4;
inline constexpr int winograd_patch = 6;
inline constexpr int winograd_points = 36;

void winograd_input(float* points, Index step, const float* const* patch, Index channels);
/// From [channels, 9 taps, width] to [channels, width] at each point. The width is whole vectors.
void winograd_weights(float* points, Index step, const float* taps, Index channels, Index width);
/// Stores the first `rows` by `columns` pixels of the tile. Whole vectors of points are read.
void winograd_output(const Destination& to, Steps steps, int rows, int columns, const float* points,
                     Index step);

/// The transposes of the last two, which make the weights' gradient. `tile` has 16 pixels.
void winograd_output_gradient(float* points, Index step, const float* const* tile, Index channels);
void winograd_tap_gradients(float* taps, Index tap_step, const float* points, Index step,
                            Index channels);

// Rows.

void softmax_row(float* y, const float* x, Index count);
void log_softmax_row(float* y, const float* x, Index count);
/// Turns the first `visible` scores into a multiple of softmax(scores * scale + mask), and the rest
/// into zeros. Gives the factor that undoes the multiple; 0 if all are -infinity. The mask may be
/// null.
float attention_row(float* scores, const float* mask, float scale, Index visible, Index count);
void scale_row(float* y, Index count, float factor);
/// Layer norm if `centred`, else RMS norm. The scale and the bias may be null.
void normalize_row(float* y, const float* x, const float* scale, const float* bias, Index count,
                   float epsilon, bool centred);

// Reductions and pooling, on float32, float64 or int64.

/// y[j] = (x[j] op x[step + j] op ... over `count` rows) / divisor, for j below `columns`.
using Reduce = void (*)(void* y, const void* x, Index count, Index step, Index columns,
                        Index divisor);

Reduce find_reduce(bp_op op, bp_element element);

/// The pooling of one window. Channels are next to each other, and pixels `step` apart.
struct Pool {
  /// The pixels of `x` and `dx` in the window, without those in the padding.
  Span<const Index> pixels;
  Index step;
  Index channels;
  Index divisor;
  Index lowest;  ///< The integer that an empty window's maximum is.
  const void* x;
  const void* dy;
  void* result;  ///< The output's pixel; for a gradient, the `dx` to add to.
};

using PoolKernel = void (*)(const Pool& pool);

PoolKernel find_pool(bp_op op, bp_element element);

}  // namespace backplane::cpu
