#pragma once

#include "kernels/capabilities.hpp"
#include "lower/program.hpp"

namespace backplane::vulkan {

/// All that lowering needs of a device. See Packer for the methods.
class Target : public kit::Object {
 public:
  explicit Target(const Capabilities& capabilities) : gpu(capabilities) {}

  virtual std::shared_ptr<Place> plain(kit::Constant& constant) = 0;
  virtual std::shared_ptr<Place> packed(kit::Constant& source, const std::string& form,
                                        std::uint64_t bytes, const Dispatch& conversion) = 0;
  /// The largest absolute value of a float32 constant. Infinity if it has a NaN.
  virtual float magnitude(const kit::Constant& constant) const = 0;

  const Capabilities gpu;
};

/// Empty if the node can be lowered.
std::string why_not_lowered(const Capabilities& gpu, GraphView graph, NodeView node);

Program lower(GraphView graph, Span<kit::Constant* const> constants, Target& target);

}  // namespace backplane::vulkan
