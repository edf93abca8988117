// What the host tells each shader. This file is both C++ and GLSL, and every member takes four
// bytes, so that the two agree on the layout.
#ifndef BACKPLANE_VULKAN_PARAMETERS_HPP
#define BACKPLANE_VULKAN_PARAMETERS_HPP

#ifdef __cplusplus
namespace backplane::vulkan {
using uint = unsigned int;
#endif

/// A shader gets the addresses of its step's operands, in order, before its parameters.
const int max_operands = 8;
const int max_axes = 8;
const int max_chain_nodes = 12;
const int max_chain_leaves = 7;

/// Divides a number below 2^31 with one multiplication.
struct Divisor {
  int value;
  uint multiplier;
  uint shift;
};

/// Turns a position into an offset for each operand. The innermost axis comes first.
struct Axes {
  int count;  ///< Of positions.
  int rank;
  Divisor extents[max_axes];
  int strides[max_axes][max_operands];
};

/// How a thread reaches its four elements of an operand.
const uint access_vector = 0U;
const uint access_repeated = 1U;  ///< They are one element.
const uint access_strided = 2U;
const uint access_number = 3U;  ///< They are a parameter.

struct ElementwiseParameters {
  Axes axes;
  int lane_strides[max_operands];
  uint numbers[max_chain_leaves][2];  ///< The bits of the type that is computed in.
  int row_length;                     ///< In a padded copy, past which the target gets zeros.
};

struct SourceParameters {
  int count;
  uint stream;
};

struct IndexingParameters {
  Axes axes;
  int extent;  ///< Of the axis that the indices choose along.
  int stride;
  /// For a scatter in which one thread takes a whole line of updates.
  int line_length;
  int index_stride;
  int update_stride;
};

struct ResamplingParameters {
  Axes axes;       ///< With the offsets of x, y, and each tap's index and weight.
  int extents[2];  ///< Of the axes of x that the taps choose along.
  int strides[2];
};

struct ReductionParameters {
  Axes kept;
  Axes reduced;
  int team;            ///< Threads that share a result.
  int teams_adjacent;  ///< Whether neighbouring threads have different results.
  int parts;           ///< Workgroups that share a result, each writing its own.
  int part_length;
  int divisor;
};

struct ScanParameters {
  Axes lines;
  int line_length;
  int x_stride;
  int y_stride;
  int team;
};

struct TopKParameters {
  int rows;
  int row_length;
  int candidates;  ///< Positions that are given for each row.
  int run;         ///< How many of them a workgroup selects from, or are in order already.
  int count;       ///< How many are kept of each.
  int largest;
};

struct NormalizationParameters {
  int rows;
  int row_length;
  float epsilon;
};

/// Along one spatial axis, tap t at position o reads (o step + t dilation + start) / divisor.
struct WindowAxis {
  Divisor positions;
  Divisor taps;
  Divisor divisor;
  int step;
  int dilation;
  int start;
  int extent;  ///< Of the tensor that is read.
  int stride;
};

const uint activation_relu = 1U;
const uint activation_gelu_tanh = 2U;
const uint activation_sigmoid = 3U;
const uint activation_clamp = 4U;
const uint activation_gelu = 5U;
const uint activation_tanh = 6U;
const uint activation_gelu_fitted = 7U;
const uint activation_gate = 8U;  ///< A flag.

struct ActivationParameters {
  float slope;
  float shift;
  float low;
  float high;
};

struct WindowParameters {
  Axes axes;
  WindowAxis window[3];
  int channels;
  int counts_pads;
  ActivationParameters activation;
  int y_stride;  ///< Along the last axis, for a thread with several results.
};

struct GroupNormParameters {
  int pixels;
  int channels;
  int group;    ///< Channels that share their mean and variance.
  int columns;  ///< Threads side by side, each with four channels.
  int parts;    ///< Workgroups that share a channel's pixels.
  int part_length;
  int x_strides[2];  ///< Of pictures and of pixels.
  int y_strides[2];
  float epsilon;
  ActivationParameters activation;
};

const uint pass_moments = 0U;
const uint pass_coefficients = 1U;
const uint pass_results = 2U;

/// What a GEMM's operand is.
const uint operand_matrix = 0U;
const uint operand_im2col_2d = 1U;
const uint operand_im2col_3d = 2U;
const uint operand_blocks = 3U;

/// Where the zero points of block-quantized weights come from.
const uint zero_middle = 0U;
const uint zero_floats = 1U;
const uint zero_packed = 2U;
const uint zero_lookup = 3U;

/// An operand is read in runs of neighbouring elements, along k or across it. For im2col a line is
/// a position, and a run goes along the taps and their channels.
struct GemmOperand {
  int line_stride;
  int run_stride;
};

struct GemmParameters {
  Axes batch;  ///< With the offsets of a, b, y and the first channel.
  int m;
  int n;
  int k;
  int lines;  ///< Of a. There are more than m if a halo lies between the rows of a picture.
  int tiles_m;
  int tiles_n;
  int splits;  ///< Workgroups that share the sums of a tile.
  int split_length;
  GemmOperand a;
  GemmOperand b;
  int y_stride;
  int residual_stride;
  float gain;
  float epsilon;  ///< Of the norm that a GEMV applies to a.
  ActivationParameters activation;

  WindowAxis window[3];
  Divisor channels;
  int row_length;  ///< With a halo, how many of a row's positions are results.

  Divisor block;
  int blocks;  ///< In a row of weights.

  /// Of what a quantized product has for each channel: 1, or 0 for a scalar.
  int zero_stride;
  int scale_stride;
  int bias_stride;
};

struct AttentionParameters {
  int batch;
  int kv_heads;
  int group;  ///< Query heads for each of those.
  int queries;
  int keys;
  int depth;
  int width;
  int splits;  ///< Workgroups that share the keys of a query.
  int split_length;
  int q_strides[3];
  int k_strides[3];
  int v_strides[3];
  int y_strides[3];
  int mask_strides[4];
  int visible_strides[4];
  int lengths_stride;
  float scale;
  int is_causal;
  int zeroes_nan;
  int zeroes_hidden;
};

struct HeadParameters {
  Axes axes;
  int half_strides[4];  ///< From the first half of a head to the second, in x, cos, sin and y.
  int capacity;
  int token_stride;
};

#ifdef __cplusplus
}  // namespace backplane::vulkan
#endif

#endif
