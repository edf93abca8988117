// Describes tensors to Hopper's Tensor Memory Accelerator. It copies a box of one to shared memory,
// as swizzled lines of 32, 64 or 128 bytes, with zeros for what lies outside. Float32 arrives as
// TF32.
#pragma once

#include <cuda.h>

#include "kernels/kernels.hpp"

namespace backplane::cuda::kernels {

/// The tensor has aligned rows. `box` and a load's coordinates list the axes from the last on.
CUtensorMap tiled_map(const Tensor& tensor, Ints box, int line = 128);

/// The same windows with as few spatial axes as will do, which leaves each of them the widest
/// limits. With none, the images have become a matrix with a row for each pixel.
std::pair<Tensor, Window> in_fewest_axes(const Tensor& images, const Window& window);
/// Whether the window is within the limits of `im2col_map`.
bool has_im2col_map(const Window& window);
/// A box has a line of channels for each of `pixels` places of the window. A load names the first
/// place by its corner in the input, and the tap by its offset from that corner.
CUtensorMap im2col_map(const Tensor& images, const Window& window, int pixels, int line = 128);

}  // namespace backplane::cuda::kernels
