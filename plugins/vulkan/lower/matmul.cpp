// MATMUL, QUANTIZED_MATMUL and BLOCK_MATMUL.
#include "lower/gemm.hpp"

namespace backplane::vulkan {
namespace {

View matrices_transposed(const View& view, bool transposes) {
  return transposes ? view.swapped(view.rank() - 2, view.rank() - 1) : view;
}

/// Only cooperative matrices need their operands narrowed beforehand.
View narrowed_for_matrices(Lowering& lowering, const View& view, bp_element element,
                           std::int64_t rows) {
  const bool converts = view.element != element && element == BP_F16 && lowering.gpu().matrices &&
                        rows > max_gemv_rows;
  return converts ? lowering.arranged(view, element, view.order()) : view;
}

/// The matrices, once for each of y's.
View over_batch(const View& matrices, const View& y) {
  Shape shape = y.shape;
  std::copy_n(matrices.shape.end() - 2, 2, shape.end() - 2);
  return matrices.broadcast(shape);
}

/// Allocates the result, and gives the Gemm what follows it that it can take over.
Epilogue add_result(Lowering& lowering, NodeView node, bp_element factors, Gemm& gemm) {
  const TensorType type = node.output_type();
  Fusion fusion{Epilogue::after(node), type.element};
  if (is_float(factors)) {
    const Residuals residuals =
        gemm.b.kind == operand_blocks ? Residuals::dense : Residuals::after_gain;
    fusion =
        find_fusion(lowering, node, Layout::dense(factors, type.shape), type.rank() - 1, residuals);
    gemm.take_over(fusion);
  }
  gemm.y = lowering.allocate(fusion.element, type.shape);
  return fusion.epilogue;
}

void emit_product(Lowering& lowering, const char* label, const Gemm& gemm,
                  const Epilogue& epilogue) {
  emit_gemm(lowering, label, gemm);
  lowering.define_fused(epilogue,
                        lowering.reshaped(gemm.y, lowering.graph().type(epilogue.result).shape));
}

}  // namespace

void lower_matmul(Lowering& lowering, NodeView node) {
  const bool is_quantized = node.op() == BP_OP_QUANTIZED_MATMUL;
  View a = matrices_transposed(lowering.operand(node, 0),
                               !is_quantized && node.flag(BP_ATTR_TRANSPOSE_A));
  View b = matrices_transposed(lowering.operand(node, 1), !node.flag(BP_ATTR_TRANSPOSE_B));
  const std::int64_t k = a.shape.back(), n = b.shape[b.rank() - 2], rows = a.count() / k;
  const bp_element element = lowering.factor_element(node, k, {a, b});
  a = narrowed_for_matrices(lowering, a, element, rows);
  // Weights lie along k for every kernel, so that prompts and decoding share them.
  b = lowering.is_weight(b) ? lowering.arranged(b, is_quantized ? b.element : element)
                            : narrowed_for_matrices(lowering, b, element, rows);

  Gemm gemm;
  gemm.k = k;
  if (is_quantized) add_quantization(lowering, node, gemm);
  const Epilogue epilogue = add_result(lowering, node, element, gemm);
  // If all of a's matrices meet the same b, they are one tall matrix.
  if (const std::optional<View> tall = a.reshaped({rows, k}); tall && b.count() == n * k) {
    a = *tall;
    b = lowering.reshaped(b, {n, k});
    gemm.y = lowering.reshaped(gemm.y, {rows, n});
  }
  gemm.a = Factor::of(over_batch(a, gemm.y));
  gemm.b = Factor::of(over_batch(b, gemm.y));
  emit_product(lowering, "matmul", gemm, epilogue);
}

void lower_block_matmul(Lowering& lowering, NodeView node) {
  const View a = lowering.operand(node, 0), w = lowering.dense(lowering.operand(node, 1));
  const std::int64_t k = a.shape.back(), n = w.shape[0], rows = a.count() / k;
  Gemm gemm;
  gemm.k = k;
  gemm.bits = static_cast<int>(node.integer(BP_ATTR_BITS));
  gemm.block = node.integer(BP_ATTR_BLOCK);
  gemm.scale = lowering.dense(lowering.operand(node, 2));
  if (const View zero = lowering.operand(node, 3)) {
    const bool is_packed = zero.element == BP_U8;
    gemm.zeros = is_packed ? zero_packed : node.flag(BP_ATTR_LOOKUP) ? zero_lookup : zero_floats;
    gemm.b_zero = lowering.arranged(zero, is_packed ? zero.element : gemm.scale.element);
  }
  const bp_element element = lowering.factor_element(node, k, {a, gemm.scale});
  gemm.may_narrow_blocks = element == BP_F16;
  gemm.a = Factor::of(
      lowering.reshaped(narrowed_for_matrices(lowering, a, element, 2 * rows), {rows, k}));
  gemm.b = {w, operand_blocks, true, w.count() / n};
  const Epilogue epilogue = add_result(lowering, node, element, gemm);
  gemm.y = lowering.reshaped(gemm.y, {rows, n});
  emit_product(lowering, "block_matmul", gemm, epilogue);
}

}  // namespace backplane::vulkan
