// Each of these adds the steps of one operator to a schedule. Inputs may have any strides, and
// results have the layout that suits the kernel. Where there is arithmetic, the operands are
// float32, float64 or int64; indices are int64.
//
// Steps keep subnormals, except those that flush them for themselves: GEMMs, convolutions, softmax,
// attention and optimizers. There they are common, and cost some CPUs a hundred cycles each.
#pragma once

#include <backplane/abi/float_mode.hpp>
#include <backplane/abi/graph_view.hpp>
#include <backplane/kit/plan/interpolation.hpp>
#include <utility>
#include <vector>

#include "kernels/kernels.hpp"
#include "planner/schedule.hpp"

namespace backplane::cpu {

// movement.cpp

/// These three return the view itself if it already is as asked.
View converted(Schedule& schedule, const View& view, bp_element element);
View widened(Schedule& schedule, const View& view);
View contiguous_along(Schedule& schedule, const View& view, std::size_t axis);

View iota(Schedule& schedule, const Shape& shape, std::size_t axis);
View random(Schedule& schedule, const View& key, const Shape& shape, std::uint32_t stream);

// indexing.cpp

/// The position that an index stands for, or -1 if it is out of range.
inline Index resolve(Index index, Index extent) {
  if (index < -extent || index >= extent) return -1;
  return index < 0 ? index + extent : index;
}

View gather(Schedule& schedule, const View& x, const View& indices, std::size_t axis,
            const Shape& shape);
View gather_elements(Schedule& schedule, const View& x, const View& indices, std::size_t axis);
/// The result has the type of the updates.
View scatter_elements(Schedule& schedule, const View& x, const View& indices, const View& updates,
                      std::size_t axis, Index combine);

// interpolation.cpp

using kit::Tap;
inline constexpr std::size_t max_interpolated_taps = 4;

/// The sum over the taps of what each gathers, times its weights. In float32.
View interpolate(Schedule& schedule, const View& x, std::size_t axis, const std::vector<Tap>& taps);

// reduction.cpp

View reduce(Schedule& schedule, bp_op op, const View& x, Ints axes);
View cumsum(Schedule& schedule, const View& x, std::size_t axis);
std::pair<View, View> top_k(Schedule& schedule, const View& x, std::size_t axis, Index count,
                            bool largest);
/// These two take float32 alone.
View softmax(Schedule& schedule, const View& x, std::size_t axis, bool logarithm);
View normalize(Schedule& schedule, const View& x, const View& scale, const View& bias,
               float epsilon, bool centred);

// gemm.cpp

/// What a GEMM does to its sums before it stores them. Either view may be of nothing.
struct Epilogue {
  View bias;      ///< One element for each column or channel, next to each other.
  View residual;  ///< Laid out as the result is.
  Activation activation;
};

/// The rows of `c` are contiguous. A constant `b` may be float16 or bfloat16, as may a
/// convolution's weights.
void matmul(Schedule& schedule, const View& a, const View& b, const View& c,
            const Epilogue& epilogue);

// convolution.cpp

/// One entry for each spatial axis. The padding after an axis follows from the output's shape.
struct Window {
  Shape extents;
  Shape strides;
  Shape dilations;
  Shape before;  ///< Padding; a negative one skips elements.
};

/// The channels of `y` are next to each other. The number of groups follows from the shapes.
void convolve(Schedule& schedule, const View& x, const View& w, const Window& window, const View& y,
              const Epilogue& epilogue);
View input_gradient(Schedule& schedule, const View& dy, const View& w, const Window& window,
                    const Shape& shape);
View weight_gradient(Schedule& schedule, const View& x, const View& dy, const Window& window,
                     const Shape& shape);

// quantized_gemm.cpp

/// The scalars by which a tensor of bytes stands for floats, or views of nothing.
struct Scaling {
  View scale, zero;
};

struct Quantization {
  /// Scalars, or but for the first a vector with an element for each column or channel.
  View a_zero, b_zero;
  View scale, bias;  ///< Float32 and int32, or of nothing.

  /// What the epilogue gains, as in Requantization. The residual is of bytes if it has a scaling.
  Activation first_clamp = {};
  Scaling rounded_to = {}, widened_from = {}, residual = {}, y = {};
};

/// These take int8 and uint8 as they are.
void quantized_matmul(Schedule& schedule, const View& a, const View& b,
                      const Quantization& quantization, const View& c, const Epilogue& epilogue);
void quantized_convolve(Schedule& schedule, const View& x, const View& w, const Window& window,
                        const Quantization& quantization, const View& y, const Epilogue& epilogue);

// block_gemm.cpp

/// As BP_OP_BLOCK_MATMUL has them, with floats in float32.
struct BlockWeights {
  View w, scales;
  View zeros, table;  ///< One at most.
  int bits;
  Index block;
  bool may_round_a;
};

void block_matmul(Schedule& schedule, const View& a, const BlockWeights& weights, const View& c,
                  const Epilogue& epilogue);

// recurrent.cpp

/// In float32.
struct Recurrence {
  View x, r, bias, state;
  View lengths;  ///< May be of nothing.
  Index cell;
  bool reverse;
};

/// Gives each step's output, and the last state.
std::pair<View, View> recur(Schedule& schedule, const Recurrence& recurrence);

// pooling.cpp

struct Pooling {
  bp_op op;
  Window window;
  bool counts_pads = false;
  bp_element element = BP_F32;  ///< Of the node, before widening.
  View x = {};
  View dy = {};
};

View pool(Schedule& schedule, Pooling pooling, const Shape& shape);

// attention.cpp

/// In float32, but the keys and values may be narrower.
struct Attention {
  View q, k, v;
  View mask, visible, lengths;  ///< Each may be of nothing. With lengths it is CACHED_ATTENTION.
  float scale;
  bool causal;
  UndefinedRows undefined_rows;
};

View attend(Schedule& schedule, Attention attention);

// kv_cache.cpp

/// In float32.
View rotate(Schedule& schedule, const View& x, const View& cosines, const View& sines);
/// Changes the cache, which is row-major, in place.
void update_cache(Schedule& schedule, const View& cache, const View& x, const View& starts);

// optimizers.cpp

/// Takes and gives the node's own type.
std::vector<View> optimize(Schedule& schedule, NodeView node, Span<const View> inputs);

}  // namespace backplane::cpu
