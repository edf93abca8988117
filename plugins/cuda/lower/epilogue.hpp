// Finds the nodes after a product that its kernel may take over.
#pragma once

#include "lower/lowering.hpp"

namespace backplane::cuda {

using kit::Epilogue;

/// What the vendor's kernels take. `y` is how the node's result will lie, and `bias` is the node's
/// own, if any. A result whose rows will be padded takes no residual.
Epilogue find_epilogue(const Lowering& lowering, NodeView node, const Layout& y,
                       const View& bias = {}, bool is_padded = false);

/// The epilogue with whichever activation follows that our kernels have.
Epilogue with_any_activation(const Lowering& lowering, const Epilogue& epilogue);
/// The same, if that is one that the vendor lacks, and its result may be stored in the element
/// type.
std::optional<Epilogue> with_own_activation(const Lowering& lowering, const Epilogue& epilogue,
                                            bp_element element);
/// The input and the activation, if the node ends a ReLU, a leaky one or a SiLU.
std::optional<std::pair<std::uint32_t, Activation>> activation_of(const Lowering& lowering,
                                                                  NodeView node);

/// An epilogue whose residual may have any strides, and may join in any way.
struct Fusion : Epilogue {
  kernels::Epilogue::Merge merge = kernels::Epilogue::add_before;
  float factor = 1;
};

/// All that our own kernels can take, for a result of that element type.
Fusion longest_fusion(const Lowering& lowering, const Epilogue& found, bp_element element,
                      std::size_t channel_axis, bool is_padded);
/// For two layers that are one product, if one's activation multiplies the other.
std::optional<Fusion> with_gate(const Lowering& lowering, const Epilogue& first,
                                const Epilogue& second);

}  // namespace backplane::cuda
