#include "kernels/tensor_map.hpp"

#include <array>

namespace backplane::cuda::kernels {
namespace {

constexpr std::size_t max_map_rank = 5;

template <class Function>
Function* find_encoder(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault),
        "finding the driver's tensor maps");
  if (function == nullptr) fail(BP_FAILED, "the CUDA driver lacks ", name);
  return reinterpret_cast<Function*>(function);
}

/// A layout in the driver's terms, from the innermost axis on.
struct MapLayout {
  CUtensorMapDataType type;
  cuuint32_t rank;
  std::array<cuuint64_t, max_map_rank> extents = {}, pitches = {};
  std::array<cuuint32_t, max_map_rank> steps = {1, 1, 1, 1, 1};

  explicit MapLayout(const Layout& layout)
      : type(layout.element == BP_F32     ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
             : layout.element_size() == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                          : CU_TENSOR_MAP_DATA_TYPE_UINT8),
        rank(static_cast<cuuint32_t>(layout.rank())) {
    std::int64_t span = 0;
    for (std::size_t place = 0; place < rank; ++place) {
      const std::size_t axis = rank - 1 - place;
      // The stride of a single element may be anything, but the driver checks it too.
      const std::int64_t pitch = place == 0 ? layout.element_size()
                                 : layout.shape[axis] > 1
                                     ? layout.strides[axis] * layout.element_size()
                                     : round_up(span, vector_bytes);
      span = pitch * layout.shape[axis];
      extents[place] = static_cast<cuuint64_t>(layout.shape[axis]);
      pitches[place] = static_cast<cuuint64_t>(pitch);
    }
  }
};

void check_encoded(CUresult code, const Layout& layout) {
  if (code == CUDA_SUCCESS) return;
  fail(BP_FAILED, "the CUDA driver refused a tensor map for ", layout, " with error ",
       static_cast<int>(code));
}

CUtensorMapSwizzle swizzle_of(int line) {
  if (line == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return line == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

std::int64_t reach(const Window& window, std::size_t axis) {
  return (window.size[axis] - 1) * window.dilations[axis];
}

}  // namespace

CUtensorMap tiled_map(const Tensor& tensor, Ints box, int line) {
  static auto* const encode =
      find_encoder<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const MapLayout layout(tensor);
  std::array<cuuint32_t, max_map_rank> sides = {};
  std::copy(box.begin(), box.end(), sides.begin());
  CUtensorMap map;
  check_encoded(
      encode(&map, layout.type, layout.rank, tensor.data, layout.extents.data(), &layout.pitches[1],
             sides.data(), layout.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(line),
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      tensor);
  return map;
}

std::pair<Tensor, Window> in_fewest_axes(const Tensor& images, const Window& window) {
  std::size_t plain = 0;
  while (plain < window.size.size() && window.size[plain] == 1 && window.strides[plain] == 1 &&
         window.pads_before[plain] == 0 && window.pads_after[plain] == 0) {
    ++plain;
  }
  const std::optional<std::int64_t> pitch = pixel_pitch(images);
  const std::int64_t channels = images.shape[1];
  if (plain == window.size.size() && pitch)
    return {{{images.element, {images.count() / channels, channels}, {*pitch, 1}}, images.data},
            {}};
  if (plain == 0 || images.rank() != 4 || images.shape[2] != 1) return {images, window};
  const auto line = [](const Shape& of) { return Shape{of[0], of[1], of[3]}; };
  return {{{images.element, line(images.shape), line(images.strides)}, images.data},
          {{window.size[1]},
           {window.strides[1]},
           {window.pads_before[1]},
           {window.pads_after[1]},
           {window.dilations[1]}}};
}

bool has_im2col_map(const Window& window) {
  // The axes share 16 bits, in each corner and in an offset.
  const std::int64_t limit = std::int64_t{1} << (16 / window.size.size() - 1);
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    const std::int64_t upper = window.pads_after[axis] - reach(window, axis);
    if (window.strides[axis] > 8 || window.pads_before[axis] > limit || upper < -limit ||
        upper >= limit || reach(window, axis) >= 2 * limit) {
      return false;
    }
  }
  return true;
}

CUtensorMap im2col_map(const Tensor& images, const Window& window, int pixels, int line) {
  static auto* const encode =
      find_encoder<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  Layout by_pixel = images;
  by_pixel.transpose(channels_last(images.rank()));
  MapLayout layout(by_pixel);
  std::array<int, 3> lower = {}, upper = {};
  for (std::size_t place = 0; place < window.size.size(); ++place) {
    const std::size_t axis = window.size.size() - 1 - place;
    lower[place] = static_cast<int>(-window.pads_before[axis]);
    upper[place] = static_cast<int>(window.pads_after[axis] - reach(window, axis));
    layout.steps[1 + place] = static_cast<cuuint32_t>(window.strides[axis]);
  }
  CUtensorMap map;
  check_encoded(
      encode(&map, layout.type, layout.rank, images.data, layout.extents.data(), &layout.pitches[1],
             lower.data(), upper.data(), static_cast<cuuint32_t>(line / images.element_size()),
             static_cast<cuuint32_t>(pixels), layout.steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             swizzle_of(line), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      images);
  return map;
}

}  // namespace backplane::cuda::kernels
