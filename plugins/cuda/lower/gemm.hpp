// What matrix products and convolutions share.
#pragma once

#include "lower/epilogue.hpp"

namespace backplane::cuda {

/// Marks the epilogue's nodes as lowered, and defines its result.
void define_result(Lowering& lowering, const Epilogue& epilogue, const View& y);

/// To how many elements rows should be padded, so that tensor cores can read them.
std::int64_t row_alignment(const Lowering& lowering, bp_element element);

/// `kind` has the operator, window and groups. The views are as a Gemm wants them.
void emit_gemm(Lowering& lowering, const Gemm& kind, const View& a, const View& b,
               const Epilogue& epilogue, const View& y);

/// A forward product, with its factors as a Gemm wants them.
struct Product {
  Gemm kind;
  Affine a;
  View b;
  Layout sums;  ///< Dense. It has any channels that were added to fill whole vectors.
};
/// If one kernel does it all, emits that and defines the result, where its readers want it if the
/// kernel can write there.
bool emit_whole(Lowering& lowering, const Product& product, const Fusion& fusion);

/// The parts' rows one after another, each part at its start, with zeros between and beside them.
View stacked(Lowering& lowering, Views parts, const std::vector<std::int64_t>& starts,
             bp_element element, const Shape& shape);

/// Kernels want two spatial axes at least, so a line becomes an image of one row.
Shape as_image(const Shape& shape);
View image_operand(Lowering& lowering, NodeView node, std::size_t position);
/// The operator, window and groups of a node that convolves such images.
Gemm convolution(NodeView node, const Shape& filters);

/// Gives the matrices the leading axes of `shape`.
View broadcast_over_batch(const View& matrices, Shape shape);

/// See kernels::fold_blocks.
View folded(Lowering& lowering, const View& x, const Window& block, bp_element element,
            const Shape& shape);

/// Writes a dense, row-major y. The leading axes broadcast.
void emit_batched_matmul(Lowering& lowering, const View& a, const View& b, bp_element element,
                         const Epilogue& epilogue, const View& y);

}  // namespace backplane::cuda
