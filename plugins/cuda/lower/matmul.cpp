#include "gemm/errata.hpp"
#include "lower/chunks.hpp"
#include "lower/gemv.hpp"

namespace backplane::cuda {
namespace {

View with_matrix_transposed(const View& view) {
  return view.swapped(view.rank() - 2, view.rank() - 1);
}

View factor(View view, NodeView node, bp_attr transpose) {
  return node.flag(transpose) ? with_matrix_transposed(view) : view;
}

std::int64_t rows_of(const Layout& matrices) { return matrices.shape[matrices.rank() - 2]; }

/// Gives axes of one element the strides that cuBLASLt expects. False if it cannot read the rest.
bool has_contiguous_rows(View& matrices) {
  if (matrices.shape[2] == 1) matrices.strides[2] = 1;
  if (matrices.shape[1] == 1) matrices.strides[1] = matrices.shape[2];
  if (matrices.shape[0] == 1) matrices.strides[0] = 0;
  return matrices.strides[2] == 1 && matrices.strides[1] >= matrices.shape[2] &&
         matrices.strides[0] >= 0;
}

/// The view as [batch, rows, columns], in a form that a Gemm takes.
View as_matrices(Lowering& lowering, const View& view, const Shape& shape, bp_element element) {
  const std::optional<View> same = view.reshaped(shape);
  if (view.element == element && is_aligned(view) && same) {
    const auto is_readable = [&](View& matrices) {
      return has_contiguous_rows(matrices) && !is_overread(lowering.target.gpu, matrices);
    };
    if (View rows = *same; is_readable(rows)) return rows;
    if (View columns = same->swapped(1, 2); is_readable(columns)) return columns.swapped(1, 2);
  }
  // A training step reads each weight both ways, and narrows it once.
  if (view.rank() == 2 && view.element != element && has_adjacent_rows(view)) {
    const View columns = lowering.arranged(view.swapped(0, 1), element).swapped(0, 1);
    return as_matrices(lowering, columns, shape, element);
  }
  View copy = lowering.reshaped(lowering.arranged(view, element), shape);
  has_contiguous_rows(copy);
  return copy;
}

/// A product with a matrix of weights.
struct Layer {
  View weights;  ///< With a row for each output.
  Epilogue epilogue;

  bool is_plain(const Lowering& lowering) const {
    return !epilogue.residual && !epilogue.activation &&
           (!epilogue.bias || lowering.is_weight(epilogue.bias));
  }
};

std::optional<Layer> as_layer(const Lowering& lowering, NodeView node, bp_element element) {
  View b = lowering.known(node.inputs()[1]);
  if (!b || !is_float(element) || !lowering.is_weight(b)) return std::nullopt;
  b = with_matrix_transposed(factor(b, node, BP_ATTR_TRANSPOSE_B));
  const Shape matrix{rows_of(b), b.shape.back()};
  if (product(matrix) != b.count()) return std::nullopt;
  const std::int64_t alignment = row_alignment(lowering, element);
  const bool is_padded = matrix[0] % alignment != 0;
  const Layout y = Layout::dense(element, node.output_type().shape);
  const std::int64_t m = y.count() / matrix[0], n = round_up(matrix[0], alignment),
                     k = round_up(matrix[1], alignment);
  if (std::max({m * n, m * k, n * k}) > max_elements) return std::nullopt;
  return Layer{b.reshaped(matrix).value(), find_epilogue(lowering, node, y, {}, is_padded)};
}

/// Adds the other layers that read the same input, as queries, keys and values do.
void add_siblings(Lowering& lowering, NodeView node, bp_element element,
                  std::vector<Layer>& layers) {
  const auto padded = [&](std::int64_t extent) {
    return round_up(extent, row_alignment(lowering, element));
  };
  const std::int64_t k = layers[0].weights.shape[1], m = node.input_type(0).count() / k;
  std::int64_t n = padded(layers[0].weights.shape[0]);
  for (const std::uint32_t index : lowering.readers(node.inputs()[0])) {
    const NodeView other = lowering.graph().node(index);
    if (index <= node.index() || lowering.is_done(index) || other.op() != BP_OP_MATMUL ||
        other.inputs()[0] != node.inputs()[0] ||
        other.flag(BP_ATTR_TRANSPOSE_A) != node.flag(BP_ATTR_TRANSPOSE_A)) {
      continue;
    }
    const std::optional<Layer> layer = as_layer(lowering, other, element);
    if (!layer || !layer->is_plain(lowering) ||
        lowering.factor_element(other, {layer->weights}) != element) {
      continue;
    }
    n += padded(layer->weights.shape[0]);
    if (n * std::max(m, padded(k)) > max_elements) return;
    layers.push_back(*layer);
    lowering.mark_done(index);
  }
}

/// Runs the layers as one product, whose weights are packed with their rows padded. `a` is absent
/// for a GEMV, which finds its own rows.
void emit_layers(Lowering& lowering, NodeView node, View a, bp_element element,
                 std::vector<Layer> layers) {
  const std::int64_t alignment = row_alignment(lowering, element);
  const std::int64_t given_k = layers[0].weights.shape[1], k = round_up(given_k, alignment);
  const std::int64_t rows = node.input_type(0).count() / given_k;
  if (k != given_k) {
    a = folded(lowering, lowering.reshaped(a, {rows, given_k, 1, 1}), Window::tiling(), element,
               {rows, k, 1, 1});
  }

  std::vector<View> weights, biases;
  std::vector<std::int64_t> starts, bias_starts;
  std::int64_t columns = 0;
  for (const Layer& layer : layers) {
    weights.push_back(layer.weights);
    starts.push_back(columns);
    if (layer.epilogue.bias) {
      biases.push_back(layer.epilogue.bias);
      bias_starts.push_back(columns);
    }
    columns += round_up(layer.weights.shape[0], alignment);
  }
  Epilogue epilogue = layers[0].epilogue;
  const bool is_padded = columns != weights[0].shape[0] * std::ssize(layers);
  const View given_bias = epilogue.bias;
  if (!biases.empty()) epilogue.bias = stacked(lowering, biases, bias_starts, element, {columns});
  const View b = stacked(lowering, weights, starts, element, {columns, k}).swapped(0, 1);
  const bool may_widen = !a && layers.size() == 1 && columns == weights[0].shape[0];
  const View y = lowering.allocate(
      may_widen ? widen_gemv(lowering, layers[0].epilogue, element) : element, {1, rows, columns});
  if (!a) {
    if (layers.size() == 1)
      layers[0].epilogue =
          with_own_activation(lowering, layers[0].epilogue, y.element).value_or(layers[0].epilogue);
    emit_gemv(lowering, node, {{b.swapped(0, 1), {}, {}, epilogue.bias, y}}, layers[0].epilogue);
  } else {
    const View left = as_matrices(lowering, a, {1, rows, k}, element);
    const View right = as_matrices(lowering, b, {1, k, columns}, element);
    std::optional<Fusion> fusion;
    if (layers.size() == 1) {
      const std::size_t rank = lowering.graph().type(epilogue.result).rank();
      fusion = longest_fusion(lowering, epilogue, element, rank - 1, is_padded);
      if (!is_padded) fusion->bias = given_bias;
    } else if (layers.size() == 2 && !is_padded) {
      fusion = with_gate(lowering, layers[0].epilogue, layers[1].epilogue);
      if (fusion) fusion->bias = epilogue.bias;
    }
    if (fusion && emit_whole(lowering, {{}, {left}, right, y}, *fusion)) return;
    emit_gemm(lowering, {}, left, right, epilogue, y);
  }
  for (std::size_t i = 0; i < layers.size(); ++i) {
    define_result(lowering, layers[i].epilogue, y.narrowed(2, starts[i], weights[i].shape[0]));
  }
}

/// The elements of the larger factor, for each matrix of a batch. Broadcasting may copy them.
std::int64_t larger_matrix(const View& a, const View& b) {
  return a.shape.back() * std::max(rows_of(a), b.shape.back());
}

void emit_chunked_matmul(Lowering& lowering, const View& a, const View& b, const View& y) {
  constexpr std::int64_t max_copied = std::int64_t{1} << 28;
  const std::size_t axes = y.rank() - 2;
  const View left = broadcast_over_batch(a, y.shape), right = broadcast_over_batch(b, y.shape);
  for (const Chunk& c : chunks_of(Ints(y.shape).first(axes), max_copied / larger_matrix(a, b))) {
    const View part = lowering.allocate(y.element, c.of(y, axes).shape);
    emit_batched_matmul(lowering, c.of(left, axes), c.of(right, axes), y.element, {}, part);
    lowering.copy(part, c.of(y, axes));
  }
}

}  // namespace

View broadcast_over_batch(const View& matrices, Shape shape) {
  shape[shape.size() - 2] = rows_of(matrices);
  shape[shape.size() - 1] = matrices.shape.back();
  return matrices.broadcast(shape);
}

void emit_batched_matmul(Lowering& lowering, const View& a, const View& b, bp_element element,
                         const Epilogue& epilogue, const View& y) {
  const std::int64_t k = a.shape.back(), columns = b.shape.back();
  // If all matrices of a share one of b, they are one tall matrix.
  const bool is_tall = b.count() == k * columns;
  const std::int64_t rows = is_tall ? y.count() / columns : rows_of(y);
  const std::int64_t batch = y.count() / (rows * columns);
  const auto matrices = [&](const View& view, std::int64_t height, std::int64_t width) {
    return as_matrices(lowering, is_tall ? view : broadcast_over_batch(view, y.shape),
                       {batch, height, width}, element);
  };
  const View left = matrices(a, rows, k), right = matrices(b, k, columns);
  emit_gemm(lowering, {}, left, right, epilogue,
            {Layout::dense(y.element, {batch, rows, columns}), y.storage});
}

void lower_matmul(Lowering& lowering, NodeView node) {
  const View a = is_gemv(lowering, node)
                     ? View{}
                     : factor(lowering.operand(node, 0), node, BP_ATTR_TRANSPOSE_A);
  const View b = factor(lowering.operand(node, 1), node, BP_ATTR_TRANSPOSE_B);
  const bp_element element = lowering.factor_element(node, {a, b});
  if (const std::optional<Layer> layer = as_layer(lowering, node, element)) {
    std::vector<Layer> layers{*layer};
    if (layer->is_plain(lowering)) add_siblings(lowering, node, element, layers);
    return emit_layers(lowering, node, a, element, std::move(layers));
  }
  const View y = lowering.allocate(element, node.output_type().shape);
  const bool shares_b = b.count() == rows_of(b) * b.shape.back();
  if (!shares_b &&
      product(Ints(y.shape).first(y.rank() - 2)) * larger_matrix(a, b) > max_elements) {
    emit_chunked_matmul(lowering, a, b, y);
    return lowering.define(node.outputs()[0], y);
  }
  const Epilogue epilogue = find_epilogue(lowering, node, y);
  emit_batched_matmul(lowering, a, b, element, epilogue, y);
  define_result(lowering, epilogue, y);
}

}  // namespace backplane::cuda
