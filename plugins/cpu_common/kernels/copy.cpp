#include <algorithm>
#include <utility>

#include "kernels/simd.hpp"

namespace backplane::cpu {
namespace {

template <class T>
void copy_elements(void* target, Steps to, const void* source, Steps from, Index rows,
                   Index columns) {
  for (Index i = 0; i < rows; ++i) {
    auto* out = static_cast<char*>(target) + i * to.row * Index{sizeof(T)};
    const auto* in = static_cast<const char*>(source) + i * from.row * Index{sizeof(T)};
    for (Index j = 0; j < columns; ++j) {
      std::memcpy(out + j * to.column * Index{sizeof(T)}, in + j * from.column * Index{sizeof(T)},
                  sizeof(T));
    }
  }
}

/// Transposes four rows of four, and writes them in order. The fourth row is given apart.
BP_INLINE inline void transpose_four(float* target, Index target_step, const float* source,
                                     Index source_step, const float* fourth) {
  typedef float Quad __attribute__((vector_size(16), aligned(4)));
  const auto in = [](const float* row) -> Quad { return *reinterpret_cast<const Quad*>(row); };
  const auto out = [=](Index row, Quad value) {
    *reinterpret_cast<Quad*>(target + row * target_step) = value;
  };
  const Quad a = __builtin_shufflevector(in(source), in(source + source_step), 0, 4, 1, 5);
  const Quad b = __builtin_shufflevector(in(source), in(source + source_step), 2, 6, 3, 7);
  const Quad c = __builtin_shufflevector(in(source + 2 * source_step), in(fourth), 0, 4, 1, 5);
  const Quad d = __builtin_shufflevector(in(source + 2 * source_step), in(fourth), 2, 6, 3, 7);
  out(0, __builtin_shufflevector(a, c, 0, 1, 4, 5));
  out(1, __builtin_shufflevector(a, c, 2, 3, 6, 7));
  out(2, __builtin_shufflevector(b, d, 0, 1, 4, 5));
  out(3, __builtin_shufflevector(b, d, 2, 3, 6, 7));
}

/// Three planes, such as a picture's colours, into pixels. What a pixel's store writes too much,
/// the next one's overwrites.
void interleave_three(float* target, const float* source, Index source_step, Index pixels) {
  Index i = 0;
  for (; i + 4 < pixels; i += 4)
    transpose_four(target + 3 * i, 3, source + i, source_step, source + i);
  copy_elements<float>(target + 3 * i, {3, 1}, source + i, {1, source_step}, pixels - i, 3);
}

/// The lanes of `a` and `b` in turn, from lane `first` of each.
template <int first, int... i>
BP_INLINE inline Vec zip(Vec a, Vec b, std::integer_sequence<int, i...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (first + i / 2 + i % 2 * lanes)...);
}

/// Transposes a square of whole vectors.
void transpose_square(float* target, Index target_step, const float* source, Index source_step) {
  constexpr std::make_integer_sequence<int, lanes> all;
  Vec rows[lanes], zipped[lanes];
  BP_UNROLL
  for (int i = 0; i < lanes; ++i) rows[i] = load(source + i * source_step);
  BP_UNROLL
  for (int round = 1; round < lanes; round *= 2) {
    BP_UNROLL
    for (int i = 0; i < lanes / 2; ++i) {
      zipped[2 * i] = zip<0>(rows[i], rows[i + lanes / 2], all);
      zipped[2 * i + 1] = zip<lanes / 2>(rows[i], rows[i + lanes / 2], all);
    }
    BP_UNROLL
    for (int i = 0; i < lanes; ++i) rows[i] = zipped[i];
  }
  BP_UNROLL
  for (int i = 0; i < lanes; ++i) store(target + i * target_step, rows[i]);
}

/// The target's columns are next to each other, and so are the source's rows.
void transpose(float* target, Index target_step, const float* source, Index source_step, Index rows,
               Index columns) {
  // With AVX-512 a square reads and writes whole cache lines, and each zip is one instruction.
  if (lanes == 16 && rows >= lanes && columns >= lanes) {
    for (Index column = 0; column < columns; column += lanes) {
      for (Index row = 0; row < rows; row += lanes) {
        // The last square overlaps the one before.
        const Index i = std::min(row, rows - lanes), j = std::min(column, columns - lanes);
        transpose_square(target + i * target_step + j, target_step, source + j * source_step + i,
                         source_step);
      }
    }
    return;
  }
  const Index whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  // Sixteen columns at a time fill the target's cache lines while few of the source's are open.
  for (Index first = 0; first < whole_columns; first += 16) {
    const Index last = first + 16 < whole_columns ? first + 16 : whole_columns;
    for (Index i = 0; i < whole_rows; i += 4) {
      for (Index j = first; j < last; j += 4) {
        const float* corner = source + j * source_step + i;
        transpose_four(target + i * target_step + j, target_step, corner, source_step,
                       corner + 3 * source_step);
      }
    }
  }
  if (whole_columns < columns) {
    copy_elements<float>(target + whole_columns, {1, target_step},
                         source + whole_columns * source_step, {source_step, 1},
                         columns - whole_columns, whole_rows);
  }
  if (whole_rows < rows) {
    copy_elements<float>(target + whole_rows * target_step, {target_step, 1}, source + whole_rows,
                         {1, source_step}, rows - whole_rows, columns);
  }
}

/// For elements of four bytes, with the target's columns next to each other.
void copy_words(float* target, Index step, const float* source, Steps from, Index rows,
                Index columns) {
  if (from.column == 1 && columns == 16) {
    // Packing and depthwise convolution gather single cache lines. The shorter this loop, the more
    // of them are on their way at once.
    for (Index i = 0; i < rows; ++i, target += step, source += from.row) {
      BP_UNROLL
      for (int at = 0; at < 16; at += lanes) store(target + at, load(source + at));
    }
  } else if (from.column == 1) {
    for (Index i = 0; i < rows; ++i) {
      for_vectors(columns, [&](Index at, auto width) BP_INLINE {
        store(target + i * step + at, load(source + i * from.row + at, width), width);
      });
    }
  } else if (from.column == 0) {
    for (Index i = 0; i < rows; ++i) {
      const Vec value = splat(source[i * from.row]);
      for_vectors(columns, [&](Index at, auto width)
                               BP_INLINE { store(target + i * step + at, value, width); });
    }
  } else if (from.row == 1 && columns == 3 && step == 3) {
    interleave_three(target, source, from.column, rows);
  } else if (from.row == 1) {
    transpose(target, step, source, from.column, rows, columns);
  } else {
    copy_elements<float>(target, {step, 1}, source, from, rows, columns);
  }
}

}  // namespace

void copy_matrix(void* target, Steps to, const void* source, Steps from, Index rows, Index columns,
                 Index size) {
  if (columns == 1 || (to.column != 1 && to.row == 1)) {
    std::swap(rows, columns);
    std::swap(to.row, to.column);
    std::swap(from.row, from.column);
  }
  if (to.row == to.column * columns && from.row == from.column * columns) {
    columns *= std::exchange(rows, 1);
  }
  if (to.column == 1 && from.column == 1 && (size != 4 || columns > 256)) {
    for (Index i = 0; i < rows; ++i) {
      std::memcpy(static_cast<char*>(target) + i * to.row * size,
                  static_cast<const char*>(source) + i * from.row * size, columns * size);
    }
  } else if (size == 4 && to.column == 1) {
    copy_words(static_cast<float*>(target), to.row, static_cast<const float*>(source), from, rows,
               columns);
  } else if (size == 4) {
    copy_elements<std::uint32_t>(target, to, source, from, rows, columns);
  } else if (size == 8) {
    copy_elements<std::uint64_t>(target, to, source, from, rows, columns);
  } else if (size == 2) {
    copy_elements<std::uint16_t>(target, to, source, from, rows, columns);
  } else {
    copy_elements<std::uint8_t>(target, to, source, from, rows, columns);
  }
}

}  // namespace backplane::cpu
