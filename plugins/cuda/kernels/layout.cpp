#include "kernels/layout.hpp"

namespace backplane::cuda {

bool has_aligned_rows(const Layout& layout) {
  if (layout.rank() == 0 || !layout.is_contiguous_along(layout.rank() - 1)) return false;
  for (std::size_t axis = 0; axis + 1 < layout.rank(); ++axis) {
    const std::int64_t pitch = layout.strides[axis] * layout.element_size();
    if (layout.shape[axis] > 1 && pitch % vector_bytes != 0) return false;
  }
  return true;
}

std::optional<std::int64_t> pixel_pitch(const Layout& images) {
  const std::int64_t channels = images.shape[1], pixels = images.count() / channels;
  if (pixels == 1) return round_up(channels, vector_bytes);
  const std::optional<kit::View> rows =
      kit::View{images}.transposed(channels_last(images.rank())).reshaped({pixels, channels});
  return rows ? std::optional(rows->strides[0]) : std::nullopt;
}

bool has_aligned_pixels(Layout images) {
  for (std::size_t axis = 0; axis < images.rank(); ++axis) {
    if (images.shape[axis] > 1 && images.strides[axis] <= 0) return false;
  }
  images.transpose(channels_last(images.rank()));
  return has_aligned_rows(images);
}

bool has_adjacent_rows(const Layout& layout) {
  const std::size_t last = layout.rank() - 1;
  for (std::size_t axis = 0; axis < last && !layout.is_contiguous_along(last); ++axis) {
    if (layout.strides[axis] == 1 && layout.shape[axis] >= 8) return true;
  }
  return false;
}

std::vector<Axis> merge_axes(const Shape& shape, Span<const Shape> strides) {
  const Order order = Layout{BP_F32, shape, strides[0]}.order();
  std::vector<Axis> axes;
  for (std::size_t i = order.size(); i-- > 0;) {
    Axis axis{shape[order[i]], {}};
    if (axis.extent == 1) continue;
    bool continues = !axes.empty();
    for (std::size_t tensor = 0; tensor < strides.size(); ++tensor) {
      axis.strides.push_back(strides[tensor][order[i]]);
      continues =
          continues && axis.strides[tensor] == axes.back().strides[tensor] * axes.back().extent;
    }
    if (continues) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(std::move(axis));
    }
  }
  if (axes.empty()) axes.push_back({1, std::vector<std::int64_t>(strides.size())});
  return axes;
}

}  // namespace backplane::cuda
