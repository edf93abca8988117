#pragma once

#include "operators/operators.hpp"

namespace backplane::cpu {

/// A batch of matrix products, of which each axis may stand for several of a tensor's. Matrix
/// products, convolutions and their gradients are all this. The views give only the first elements.
struct Product {
  View a;
  Axes a_batch, a_rows, a_depth;
  View b;
  Axes b_batch, b_depth;
  Index b_column_stride = 1;
  /// Its columns are next to each other.
  View c;
  Axes c_batch, c_rows;
  Index columns = 0;
  Epilogue epilogue;
  /// The distance between the biases of neighbouring products.
  Index bias_stride = 0;
};

void add_product(Schedule& schedule, const char* label, const Product& product);

/// For the last step, which made `result` from the operands and the epilogue.
void allow_overwrite_of_residual(Schedule& schedule, const Epilogue& epilogue, const View& result,
                                 Span<const View> operands);

}  // namespace backplane::cpu
