// What pooling and convolutions share.
#pragma once

#include "lower/gemm.hpp"

namespace backplane::vulkan {

enum class Direction { forward, backward };

/// How the elements of a tensor with the shape `made` reach into `source`. Going backward, those
/// are the forward operator's input and its result.
Window window_of(NodeView node, Ints taps, const View& source, const Shape& made,
                 Direction direction);

/// What a kernel without matrices needs beside its input and its result.
struct WindowOptions {
  bp_op op;
  Window window;
  bool counts_pads = false;
  View second = {};  ///< The weights, or the maxima's positions.
  Epilogue epilogue = {};
  int group = 1;  ///< Channels that a convolution mixes. Only `slides` allows more.
};

/// Whether sliding_windows.comp can do it, with the channels of x and y last.
bool slides(const Capabilities& gpu, const WindowOptions& options, const View& x, const View& y);

void emit_windows(Lowering& lowering, const char* label, const WindowOptions& options,
                  const View& x, const View& y);

}  // namespace backplane::vulkan
