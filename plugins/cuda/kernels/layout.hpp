// Layouts as the kernels need them.
#pragma once

#include <backplane/kit/plan/view.hpp>
#include <vector>

namespace backplane::cuda {

using kit::channels_last;
using kit::compute_element;
using kit::Layout;
using kit::Order;
using kit::row_major;

/// Kernels index with 32 bits.
inline constexpr std::int64_t max_elements = (std::int64_t{1} << 31) - 4096;
/// The widest load, and what tensor cores ask of addresses and row lengths.
inline constexpr std::int64_t vector_bytes = 16;

inline std::int64_t divide_up(std::int64_t value, std::int64_t by) { return (value + by - 1) / by; }
inline std::int64_t round_up(std::int64_t value, std::int64_t to) {
  return divide_up(value, to) * to;
}

inline bool is_half(bp_element element) { return element == BP_F16 || element == BP_BF16; }

/// From the first element to the end of the last, for strides that are not negative.
inline std::int64_t span_bytes(const Layout& layout) {
  return (layout.offset_of(layout.count() - 1) + 1) * layout.element_size();
}

/// Whether the last axis is contiguous, and every row starts on a whole vector.
bool has_aligned_rows(const Layout& layout);

/// The distance between the pixels of images [N, C, ...], if it is the same everywhere.
std::optional<std::int64_t> pixel_pitch(const Layout& images);
/// Whether the images have their channels last, and every pixel starts on a whole vector.
bool has_aligned_pixels(Layout images);
/// Whether the last axis is strided while another is contiguous, so that neighbouring threads had
/// better take neighbouring rows.
bool has_adjacent_rows(const Layout& layout);

inline std::int64_t power_of_two(std::int64_t at_least) {
  std::int64_t power = 1;
  while (power < at_least) power *= 2;
  return power;
}

/// A layout at a device address.
struct Tensor : Layout {
  std::byte* data = nullptr;

  bool is_aligned() const { return reinterpret_cast<std::uintptr_t>(data) % vector_bytes == 0; }
};

/// One axis of several tensors that are walked together.
struct Axis {
  std::int64_t extent;
  std::vector<std::int64_t> strides;
};

/// The fewest axes that walk `shape` in all the tensors, innermost first by the first tensor's
/// strides. There is always one at least.
std::vector<Axis> merge_axes(const Shape& shape, Span<const Shape> strides);

}  // namespace backplane::cuda
