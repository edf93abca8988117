#include <algorithm>

#include "scalar/arithmetic.hpp"
#include "scalar/scalar.hpp"

namespace backplane::cpu {
namespace {

/// Divides every plugin's panel_width.
constexpr Index width = 8;

template <class T>
void multiply_tile(const Block& block, Index row, Range columns) {
  const T* a = static_cast<const T*>(block.a) + block.a_rows[row];
  const T* b = static_cast<const T*>(block.b) + columns.begin / panel_width * block.b_panel +
               columns.begin % panel_width;
  T sums[width] = {};
  for (const Run& run : block.runs) {
    for (Index t = 0; t < run.length; ++t, b += block.b_step) {
      const T value = a[run.offset + t * block.a_step];
#pragma GCC unroll 8
      for (Index j = 0; j < width; ++j) sums[j] = plus(sums[j], times(value, b[j]));
    }
  }
  for (Index j = columns.begin; j < columns.end; ++j) {
    T sum = sums[j - columns.begin];
    const Index at = block.c_rows[row] + j;
    if (block.bias != nullptr) sum = plus(sum, static_cast<const T*>(block.bias)[j]);
    if (block.addend != nullptr) sum = plus(sum, static_cast<const T*>(block.addend)[at]);
    static_cast<T*>(block.c)[at] = sum;
  }
}

template <class T>
void multiply(const Block& block) {
  for (Index row = 0; row < block.rows; ++row) {
    for (Index part = 0; part * width < block.columns; ++part) {
      multiply_tile<T>(block, row, chunk(block.columns, width, part));
    }
  }
}

}  // namespace

Multiply find_multiply(bp_element element) {
  if (element == BP_F32) return multiply_floats;
  return element == BP_F64 ? multiply<double> : multiply<Index>;
}

}  // namespace backplane::cpu
