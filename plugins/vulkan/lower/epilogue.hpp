// Finds the nodes after a product or a norm that its kernel can take over.
#pragma once

#include "lower/lowering.hpp"

namespace backplane::vulkan {

using kit::Epilogue;

/// What a float product takes over: activation((sums + bias) gain + residual).
struct Fusion {
  Epilogue epilogue;
  bp_element element;  ///< Of the result.
  View gains = {};     ///< One for each channel, in place of `gain`.
  float gain = 1;
};

/// Which residuals a kernel can add. Each kind includes those before it.
enum class Residuals { none, dense, after_gain, with_pitch };

/// `sums` is how the product lies, in the type of its factors.
Fusion find_fusion(const Lowering& lowering, NodeView node, Layout sums, std::size_t channel_axis,
                   Residuals residuals, const View& bias = {});
/// Takes an activation that comes only after reshapes and transposes of y, which is the fusion's
/// result. Gives y as the result then is.
View take_late_activation(const Lowering& lowering, Fusion& fusion, const View& y);

/// Extends the epilogue by that operator with a vector along the axis, if it follows, and gives the
/// vector.
View take_vector(const Lowering& lowering, Epilogue& epilogue, bp_op op, std::size_t axis);
/// Extends it by one of the kit's activations, or by a leaky ReLU.
Epilogue with_any_activation(const Lowering& lowering, Epilogue epilogue);

/// A result that is narrowed to float16 allows a cheaper GELU.
uint activation_code(const kit::Activation& activation, bool is_narrowed);
ActivationParameters activation_parameters(const kit::Activation& activation);

}  // namespace backplane::vulkan
