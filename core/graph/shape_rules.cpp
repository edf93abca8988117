#include "graph/shape_rules.hpp"

#include <backplane/host/boundary.hpp>
#include <cmath>

namespace backplane::core {
namespace {

/// Small enough that no window's arithmetic overflows.
constexpr std::int64_t max_window = INT32_MAX;

void require(bool holds, const char* complaint) {
  if (!holds) fail(BP_INVALID_ARGUMENT, complaint);
}

void require_shape(const Shape& found, const Shape& expected, const char* what) {
  if (found != expected) {
    fail(BP_INVALID_ARGUMENT, what, " has the shape ", found, ", but needs ", expected);
  }
}

void require_type(const TensorType& found, const TensorType& expected, const char* what) {
  if (found != expected) fail(BP_INVALID_ARGUMENT, what, " must be ", expected, ", not ", found);
}

void require_one_element_type(const NodeDraft& node) {
  for (const TensorType& input : node.inputs) {
    require(input.element == node.inputs[0].element, "the element types differ; cast one");
  }
}

void require_indices(const TensorType& type) {
  require(type.element == BP_I32 || type.element == BP_I64, "indices must be int32 or int64");
}

Shape broadcast_together(Ints a, Ints b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape result(a);
  for (std::size_t i = 0; i < b.size(); ++i) {
    std::int64_t& extent = result[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (b[i] != extent && b[i] != 1) {
      fail(BP_INVALID_ARGUMENT, "the extents ", extent, " and ", b[i], " do not broadcast");
    }
  }
  return result;
}

/// Gives the shape of the result.
Shape attended(NodeDraft& node, Span<const TensorType> masks, bool is_cached) {
  for (const Span<const TensorType> inputs : {node.inputs.first(3), masks}) {
    for (const TensorType& input : inputs) {
      const bool is_flag = masks.size() == 2 && &input == &masks[1];
      const auto is_mixable = [&](bp_element element) {
        return is_cached && is_float(element) && element != BP_F64;
      };
      const bp_element own = input.element, first = node.inputs[0].element;
      require(is_flag ? own == BP_BOOL : own == first || (is_mixable(own) && is_mixable(first)),
              is_flag ? "`visible` must be bool" : "the element types differ; cast one");
      require(input.rank() == 4, "inputs need four axes");
    }
  }
  require(node.inputs[1].element == node.inputs[2].element, "k and v must have one element type");
  const Shape &q = node.inputs[0].shape, &v = node.inputs[2].shape;
  const std::int64_t heads = is_cached ? v[1] : q[1], keys = node.inputs[1].shape[2];
  require(heads == q[1] || (heads > 0 && q[1] % heads == 0),
          "the heads of q must be a multiple of those of k and v");
  require_shape(node.inputs[1].shape, {q[0], heads, keys, q[3]}, "k");
  require_shape(v, {q[0], heads, keys, v[3]}, "v");
  const Shape scores{q[0], q[1], q[2], keys};
  check_shape(scores);
  for (const TensorType& mask : masks) {
    require_shape(broadcast_together(mask.shape, scores), scores, "the broadcast mask");
  }
  double& scale = node[BP_ATTR_SCALE].real;
  if (std::isnan(scale)) scale = 1 / std::sqrt(std::max(static_cast<double>(q[3]), 1.0));
  return {q[0], q[1], q[2], v[3]};
}

/// The inputs from `first` on have an element for each channel, and so do two more outputs.
void make_channel_vectors(NodeDraft& node, std::size_t first) {
  const TensorType& x = node.inputs[0];
  require(x.rank() >= 2, "x needs a batch and channels");
  for (const TensorType& vector : node.inputs.subspan(first))
    require_shape(vector.shape, {x.shape[1]}, "a vector of the channels");
  node.make(node.inputs[first]);
  node.make(node.inputs[first]);
}

/// Checks that the elements STARTS + i * STRIDES, for each i of `part`, lie within `whole`.
void check_lattice(NodeDraft& node, const Shape& part, const Shape& whole,
                   std::int64_t least_stride) {
  require(part.size() == whole.size(), "'shape' needs the rank of the input");
  const Shape& starts = node.list(BP_ATTR_STARTS, whole.size(), INT64_MIN, INT64_MAX);
  node.list(BP_ATTR_STRIDES, whole.size(), least_stride, INT64_MAX);
  Shape& strides = node[BP_ATTR_STRIDES].integers;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    require(strides[axis] != 0, "a stride is 0");
    if (part[axis] <= 1) strides[axis] = 1;  // Any stride would do, and a huge one could overflow.
    if (part[axis] == 0) continue;
    const std::int64_t start = starts[axis];
    if (start < 0 || start >= whole[axis] ||
        part[axis] - 1 > (strides[axis] > 0 ? whole[axis] - 1 - start : -start) / strides[axis]) {
      fail(BP_INVALID_ARGUMENT, part[axis], " elements from ", start, " in steps of ",
           strides[axis], " do not fit axis ", axis, ", whose extent is ", whole[axis]);
    }
  }
}

void check_element_indices(NodeDraft& node) {
  const TensorType& x = node.inputs[0];
  const TensorType& indices = node.inputs[1];
  require_indices(indices);
  require(indices.rank() == x.rank(), "the indices need the rank of the data");
  const std::size_t along = node.axis(x.rank());
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    require(axis == along || indices.shape[axis] <= x.shape[axis],
            "the indices are larger than the data on another axis");
  }
}

std::size_t spatial_rank(const Shape& x) {
  require(x.size() >= 3 && x.size() <= 5, "the data needs one to three axes after [N, C]");
  return x.size() - 2;
}

/// The shape that sliding a window over x gives, with the channels of x.
Shape slide(NodeDraft& node, const Shape& x, Ints window) {
  const std::size_t rank = window.size();
  const Shape& strides = node.list(BP_ATTR_STRIDES, rank, 1, max_window);
  const Shape& pads = node.list(BP_ATTR_PADS, 2 * rank, 0, max_window);
  const Shape& dilations = node.list(BP_ATTR_DILATIONS, rank, 1, max_window);
  Shape y = x;
  for (std::size_t i = 0; i < rank; ++i) {
    require(window[i] >= 1 && window[i] <= max_window, "the window is empty or too large");
    const std::int64_t reach = (window[i] - 1) * dilations[i] + 1;
    const std::int64_t padded = x[2 + i] + pads[i] + pads[rank + i];
    if (reach > padded) {
      fail(BP_INVALID_ARGUMENT, "the window spans ", reach, " elements, but axis ", 2 + i,
           " has only ", padded, " with its padding");
    }
    y[2 + i] = (padded - reach) / strides[i] + 1;
  }
  return y;
}

Shape convolved(NodeDraft& node, const Shape& x, const Shape& w) {
  require(w.size() == 2 + spatial_rank(x), "the weights need the rank of the data");
  const std::int64_t groups = node.integer(BP_ATTR_GROUPS, 1, max_window);
  if (x[1] % groups != 0 || x[1] / groups != w[1] || w[0] % groups != 0) {
    fail(BP_INVALID_ARGUMENT, "weights ", w, " in ", groups, " groups do not fit ", x[1],
         " channels");
  }
  Shape y = slide(node, x, Ints(w).subspan(2));
  y[1] = w[0];
  return y;
}

Shape pooled(NodeDraft& node, const Shape& x) {
  return slide(node, x, node.list(BP_ATTR_WINDOW, spatial_rank(x), 1, max_window));
}

Shape multiplied(NodeDraft& node, bool transpose_a) {
  Shape a = node.inputs[0].shape;
  Shape b = node.inputs[1].shape;
  require(a.size() >= 2 && b.size() >= 2, "each side needs at least two axes");
  const std::size_t rows_a = a.size() - 2;
  const std::size_t rows_b = b.size() - 2;
  if (transpose_a) std::swap(a[rows_a], a[rows_a + 1]);
  if (node[BP_ATTR_TRANSPOSE_B].integers[0] != 0) std::swap(b[rows_b], b[rows_b + 1]);
  if (a.back() != b[rows_b]) {
    fail(BP_INVALID_ARGUMENT, "the inner extents ", a.back(), " and ", b[rows_b], " differ");
  }
  Shape y = broadcast_together(Ints(a).first(rows_a), Ints(b).first(rows_b));
  y.push_back(a[rows_a]);
  y.push_back(b.back());
  return y;
}

Shape broadcast_inputs(const NodeDraft& node) {
  Shape y;
  for (const TensorType& input : node.inputs) y = broadcast_together(y, input.shape);
  return y;
}

bool is_short_integer(bp_element element) {
  return element == BP_I8 || element == BP_U8 || element == BP_I16 || element == BP_U16;
}

std::int64_t fields_per_byte(NodeDraft& node, std::int64_t max_bits) {
  const std::int64_t bits = node.integer(BP_ATTR_BITS, 2, max_bits);
  require(8 % bits == 0, "'bits' must be a power of two");
  return 8 / bits;
}

/// Checks the inputs that QUANTIZED_MATMUL and QUANTIZED_CONV share.
void make_integer_sums(NodeDraft& node, const Shape& y, std::int64_t channels) {
  const auto per_channel = [&](std::size_t position, bp_element element, const char* what) {
    if (position >= node.inputs.size()) return;
    const TensorType& found = node.inputs[position];
    require_type(found, {element, found.rank() == 0 ? Shape() : Shape{channels}}, what);
  };
  const bp_element weights = node.inputs[1].element;
  require(weights == BP_I8 || weights == BP_U8, "its second input must be int8 or uint8");
  require_type(node.inputs[2], {node.inputs[0].element, {}}, "the first zero point");
  per_channel(3, weights, "the second zero point");
  per_channel(4, BP_F32, "the scale");
  per_channel(5, BP_I32, "the bias");
  node.make(TensorType{node.inputs.size() > 4 ? BP_F32 : BP_I32, y});
}

/// The inputs are the parameter, its gradient, the states and then scalars.
void optimizer_step(NodeDraft& node, std::size_t states) {
  require_one_element_type(node);
  for (std::size_t i = 1; i < node.inputs.size(); ++i) {
    const bool scalar = i >= 2 + states;
    require_shape(node.inputs[i].shape, scalar ? Shape() : node.inputs[0].shape,
                  scalar ? "the rate or step" : "the gradient or a state");
  }
  for (std::size_t i = 0; i <= states; ++i) node.make(node.inputs[0]);
}

}  // namespace

IntegerRange range_of(bp_element element) {
  switch (element) {
    case BP_BOOL: return {0, 1};
    case BP_I8: return {INT8_MIN, INT8_MAX};
    case BP_U8: return {0, UINT8_MAX};
    case BP_I32: return {INT32_MIN, INT32_MAX};
    case BP_I16: return {INT16_MIN, INT16_MAX};
    case BP_U16: return {0, UINT16_MAX};
    case BP_U32: return {0, UINT32_MAX};
    case BP_U64: return {0, -1};
    default: return {INT64_MIN, INT64_MAX};
  }
}

namespace rules {

void unary(NodeDraft& node) { node.make(node.inputs[0]); }

void cast(NodeDraft& node) { node.make(TensorType{node.element(), node.inputs[0].shape}); }

void binary(NodeDraft& node) {
  require_one_element_type(node);
  node.make(broadcast_together(node.inputs[0].shape, node.inputs[1].shape));
}

void comparison(NodeDraft& node) {
  binary(node);
  node.outputs[0].element = BP_BOOL;
}

void select(NodeDraft& node) {
  const TensorType& a = node.inputs[1];
  const TensorType& b = node.inputs[2];
  require(a.element == b.element, "the two choices have different element types");
  const Shape choices = broadcast_together(a.shape, b.shape);
  node.make(TensorType{a.element, broadcast_together(node.inputs[0].shape, choices)});
}

void fill(NodeDraft& node) {
  const bp_element element = node.element();
  Attribute& value = node[BP_ATTR_VALUE];
  if (is_float(element)) {
    if (!value.is_real) value = {BP_ATTR_VALUE, {}, true, static_cast<double>(value.integers[0])};
  } else {
    if (value.is_real) {
      require(std::trunc(value.real) == value.real && value.real >= -0x1p63 && value.real < 0x1p63,
              "'value' is no integer");
      value = {BP_ATTR_VALUE, {static_cast<std::int64_t>(value.real)}};
    }
    const IntegerRange range = range_of(element == BP_U64 ? bp_element{BP_I64} : element);
    node.integer(BP_ATTR_VALUE, range.lowest, range.highest);
  }
  node.make(TensorType{element, node.shape()});
}

void iota(NodeDraft& node) {
  node.axis(node.shape().size());
  node.make(TensorType{BP_I64, node.shape()});
}

void random(NodeDraft& node) {
  require(node.inputs[0] == TensorType{BP_I64, {2}}, "the key must be int64[2]");
  node.integer(BP_ATTR_STREAM, 0, UINT32_MAX);
  require(product(node.shape()) <= std::int64_t{1} << 34, "a stream has only 2^34 values");
  node.make(TensorType{BP_F32, node.shape()});
}

void reshape(NodeDraft& node) {
  if (product(node.shape()) != node.inputs[0].count()) {
    fail(BP_INVALID_ARGUMENT, "the shape ", node.shape(), " has another number of elements");
  }
  node.make(node.shape());
}

void transpose(NodeDraft& node) {
  const Shape& x = node.inputs[0].shape;
  Shape y = node.axes(x.size());
  require(y.size() == x.size(), "'axes' must name each axis once");
  for (std::int64_t& axis : y) axis = x[static_cast<std::size_t>(axis)];
  node.make(y);
}

void broadcast(NodeDraft& node) {
  if (broadcast_together(node.inputs[0].shape, node.shape()) != node.shape()) {
    fail(BP_INVALID_ARGUMENT, "the input does not broadcast to ", node.shape());
  }
  node.make(node.shape());
}

void slice(NodeDraft& node) {
  check_lattice(node, node.shape(), node.inputs[0].shape, INT64_MIN);
  node.make(node.shape());
}

void concatenate(NodeDraft& node) {
  require_one_element_type(node);
  Shape y = node.inputs[0].shape;
  const std::size_t axis = node.axis(y.size());
  for (const TensorType& part : node.inputs.subspan(1)) {
    Shape others = part.shape;
    others[axis] = y[axis];
    require(others == y, "the inputs differ on another axis");
    y[axis] += part.shape[axis];
    check_shape(y);
  }
  node.make(y);
}

void pad(NodeDraft& node) {
  require_one_element_type(node);
  require_shape(node.inputs[1].shape, {}, "the value");
  check_lattice(node, node.inputs[0].shape, node.shape(), 1);
  node.make(node.shape());
}

void gather(NodeDraft& node) {
  const Shape& x = node.inputs[0].shape;
  require_indices(node.inputs[1]);
  const std::size_t axis = node.axis(x.size());
  Shape y(Ints(x).first(axis));
  for (const std::int64_t extent : node.inputs[1].shape) y.push_back(extent);
  for (const std::int64_t extent : Ints(x).subspan(axis + 1)) y.push_back(extent);
  node.make(y);
}

void gather_elements(NodeDraft& node) {
  check_element_indices(node);
  node.make(node.inputs[1].shape);
}

void scatter_elements(NodeDraft& node) {
  const TensorType& x = node.inputs[0];
  check_element_indices(node);
  require(node.inputs[2].element == x.element, "the updates need the data's element type");
  require_shape(node.inputs[2].shape, node.inputs[1].shape, "the tensor of updates");
  if (const std::int64_t way = node[BP_ATTR_COMBINE].integers[0]; way > BP_COMBINE_MIN) {
    refuse_unknown(way, "way to combine");
  }
  node.integer(BP_ATTR_COMBINE, BP_COMBINE_REPLACE,
               x.element == BP_BOOL ? BP_COMBINE_REPLACE : BP_COMBINE_MIN);
  node.make(x);
}

void bitcast(NodeDraft& node) {
  const bp_element to = node.element();
  require(to != BP_BOOL && bp_element_size(to) == bp_element_size(node.inputs[0].element),
          "'element' must be a number type of the input's size");
  cast(node);
}

void reduce(NodeDraft& node) {
  Shape y = node.inputs[0].shape;
  Shape& axes = node.axes(y.size());
  Shape sorted;
  for (std::int64_t axis = 0; axis < std::ssize(y); ++axis) {
    if (std::ranges::count(axes, axis) == 0) continue;
    sorted.push_back(axis);
    y[static_cast<std::size_t>(axis)] = 1;
  }
  axes = sorted;
  node.make(y);
}

void along_axis(NodeDraft& node) {
  node.axis(node.inputs[0].rank());
  node.make(node.inputs[0]);
}

void top_k(NodeDraft& node) {
  Shape y = node.inputs[0].shape;
  std::int64_t& extent = y[node.axis(y.size())];
  extent = node.integer(BP_ATTR_COUNT, 0, extent);
  node.make(y);
  node.make(TensorType{BP_I64, y});
}

void matmul(NodeDraft& node) {
  require_one_element_type(node);
  node.make(multiplied(node, node[BP_ATTR_TRANSPOSE_A].integers[0] != 0));
}

void conv(NodeDraft& node) {
  require_one_element_type(node);
  const Shape y = convolved(node, node.inputs[0].shape, node.inputs[1].shape);
  if (node.inputs.size() == 3) require_shape(node.inputs[2].shape, {y[1]}, "the bias");
  node.make(y);
}

void conv_input_grad(NodeDraft& node) {
  require_one_element_type(node);
  require_shape(node.inputs[0].shape, convolved(node, node.shape(), node.inputs[1].shape), "dy");
  node.make(node.shape());
}

void conv_weight_grad(NodeDraft& node) {
  require_one_element_type(node);
  require_shape(node.inputs[1].shape, convolved(node, node.inputs[0].shape, node.shape()), "dy");
  node.make(node.shape());
}

void pool(NodeDraft& node) { node.make(pooled(node, node.inputs[0].shape)); }

void max_pool_index(NodeDraft& node) {
  node.make(TensorType{BP_I64, pooled(node, node.inputs[0].shape)});
}

void max_pool_grad(NodeDraft& node) {
  require_one_element_type(node);
  require_shape(node.inputs[1].shape, pooled(node, node.inputs[0].shape), "dy");
  node.make(node.inputs[0]);
}

void avg_pool_grad(NodeDraft& node) {
  require_shape(node.inputs[0].shape, pooled(node, node.shape()), "dy");
  node.make(node.shape());
}

void norm(NodeDraft& node) {
  require_one_element_type(node);
  const TensorType& x = node.inputs[0];
  require(x.rank() >= 1, "a scalar has no axis to normalize");
  for (const TensorType& vector : node.inputs.subspan(1)) {
    require_shape(vector.shape, {x.shape.back()}, "the scale or bias");
  }
  node.make(x);
}

void attention(NodeDraft& node) { node.make(attended(node, node.inputs.subspan(3), false)); }

void cached_attention(NodeDraft& node) {
  node.make(attended(node, node.inputs.subspan(4), true));
  require_type(node.inputs[3], {BP_I64, {node.inputs[0].shape[0]}}, "the lengths");
}

void cache_update(NodeDraft& node) {
  const TensorType &cache = node.inputs[0], &x = node.inputs[1];
  require(cache.rank() == 4 && x.rank() == 4, "the cache and x need four axes");
  require(is_float(x.element), "x must be a float");
  require_shape(x.shape, {cache.shape[0], cache.shape[1], x.shape[2], cache.shape[3]}, "x");
  require_type(node.inputs[2], {BP_I64, {cache.shape[0]}}, "the starts");
  node.make(cache);
}

void rotary(NodeDraft& node) {
  require_one_element_type(node);
  const Shape& x = node.inputs[0].shape;
  for (const TensorType& input : node.inputs) {
    require(input.rank() == 4 && input.shape[3] == x[3] && x[3] % 2 == 0,
            "inputs need four axes, and the same even extent on the last");
    require_shape(broadcast_together(input.shape, x), x, "the broadcast cos or sin");
  }
  node.make(x);
}

void recurrent(NodeDraft& node) {
  const TensorType& x = node.inputs[0];
  for (const TensorType& input : node.inputs.first(4)) {
    require(input.element == x.element, "the element types differ; cast one");
  }
  if (const std::int64_t cell = node[BP_ATTR_CELL].integers[0]; cell > BP_CELL_RELU) {
    refuse_unknown(cell, "recurrent cell");
  }
  const std::int64_t cell = node.integer(BP_ATTR_CELL, BP_CELL_LSTM, BP_CELL_RELU);
  const bool is_gru = cell == BP_CELL_GRU || cell == BP_CELL_GRU_RESET_FIRST;
  const std::int64_t gates = cell == BP_CELL_LSTM ? 4 : is_gru ? 3 : 1;
  require(x.rank() == 3 && node.inputs[1].rank() == 2, "x needs three axes, and r two");
  const std::int64_t steps = x.shape[0], batch = x.shape[1], hidden = node.inputs[1].shape[1];
  require_shape(x.shape, {steps, batch, gates * hidden}, "x");
  require_shape(node.inputs[1].shape, {gates * hidden, hidden}, "r");
  require_shape(node.inputs[2].shape, {gates * hidden}, "the bias");
  require_shape(node.inputs[3].shape, {cell == BP_CELL_LSTM ? 2 : 1, batch, hidden}, "the state");
  if (node.inputs.size() > 4) require_type(node.inputs[4], {BP_I32, {batch}}, "the lengths");
  node.make(Shape{steps, batch, hidden});
  node.make(node.inputs[3]);
}

void step_with_one_state(NodeDraft& node) { optimizer_step(node, 1); }

void step_with_two_states(NodeDraft& node) { optimizer_step(node, 2); }

void batch_norm(NodeDraft& node) {
  require_one_element_type(node);
  node.make(node.inputs[0]);
  make_channel_vectors(node, 1);
}

void batch_norm_grad(NodeDraft& node) {
  input_gradient(node);
  make_channel_vectors(node, 2);
}

void layer_norm_grad(NodeDraft& node) {
  rms_norm_grad(node);
  node.make(node.inputs[2]);
}

void rms_norm_grad(NodeDraft& node) {
  input_gradient(node);
  require(node.inputs[0].rank() >= 1, "a scalar has no axis to normalize");
  require_shape(node.inputs[2].shape, {node.inputs[0].shape.back()}, "the scale");
  node.make(node.inputs[2]);
}

void input_gradient(NodeDraft& node) {
  require_one_element_type(node);
  require_shape(node.inputs[1].shape, node.inputs[0].shape, "dy");
  node.make(node.inputs[0]);
}

void attention_grad(NodeDraft& node) {
  require_one_element_type(node);
  const Shape y = attended(node, node.inputs.subspan(5), false);
  require_shape(node.inputs[3].shape, y, "y");
  require_shape(node.inputs[4].shape, y, "dy");
  for (const TensorType& source : node.inputs.first(3)) node.make(source);
}

void quantize(NodeDraft& node) {
  const bp_element to = node.inputs[2].element;
  require(node.inputs[1].element == node.inputs[0].element, "the scale needs the type of x");
  require(is_short_integer(to), "the zero point must be an integer of 8 or 16 bits");
  node.make(TensorType{to, broadcast_inputs(node)});
}

void dequantize(NodeDraft& node) {
  const bp_element from = node.inputs[0].element;
  require(is_short_integer(from) || from == BP_I32, "q must have 8 or 16 bits, or be int32");
  require(is_float(node.inputs[1].element), "the scale must be a float");
  require(node.inputs[2].element == from, "the zero point needs the type of q");
  node.make(TensorType{node.inputs[1].element, broadcast_inputs(node)});
}

void unpack(NodeDraft& node) {
  Shape y = node.inputs[0].shape;
  require(!y.empty(), "a scalar has no axis to unpack");
  y[y.size() - 1] *= fields_per_byte(node, 4);
  node.make(y);
}

void quantized_matmul(NodeDraft& node) {
  const Shape y = multiplied(node, false);
  make_integer_sums(node, y, y.back());
}

void quantized_conv(NodeDraft& node) {
  const Shape y = convolved(node, node.inputs[0].shape, node.inputs[1].shape);
  make_integer_sums(node, y, y[1]);
}

void block_matmul(NodeDraft& node) {
  const TensorType& a = node.inputs[0];
  require(a.rank() >= 1 && node.inputs[1].rank() == 3, "a needs an axis, and w three");
  const std::int64_t fields = fields_per_byte(node, 8);
  const std::int64_t block = node.integer(BP_ATTR_BLOCK, 16, INT32_MAX);
  require(block % 16 == 0, "'block' must be a multiple of 16");
  const std::int64_t rows = node.inputs[1].shape[0], blocks = (a.shape.back() + block - 1) / block;
  require_type(node.inputs[1], {BP_U8, {rows, blocks, block / fields}}, "w");
  require_type(node.inputs[2], {a.element, {rows, blocks}}, "the scale");
  if (node[BP_ATTR_LOOKUP].integers[0] != 0) {
    require(node.inputs.size() == 4, "with 'lookup' it needs a table");
    require_type(node.inputs[3], {a.element, {std::int64_t{1} << (8 / fields)}}, "the table");
  } else if (node.inputs.size() == 4) {
    const TensorType packed{BP_U8, {rows, (blocks + fields - 1) / fields}};
    require_type(node.inputs[3], node.inputs[3].element == BP_U8 ? packed : node.inputs[2],
                 "the zero point");
  }
  Shape y = a.shape;
  y[y.size() - 1] = rows;
  node.make(y);
}

}  // namespace rules
}  // namespace backplane::core
