#pragma once

#include <backplane/abi/graph_storage.hpp>

#include "runtime/memory.hpp"
#include "runtime/slot.hpp"

namespace backplane::core {

/// Checks what a host binds to a plan's edges, and turns it into what the plugin takes. Use it with
/// the lock of the plan's queue. It allocates nothing after construction.
class Bindings {
 public:
  Bindings(const GraphStorage& graph, const Lowered& lowered);

  void bind(const Device& device, Span<const bp_binding> inputs, Span<const bp_binding> outputs) {
    const bool repeated = checked_ && inputs.size() == input_count_ &&
                          outputs.size() == edges_.size() - input_count_ &&
                          unchanged(edges_.data(), inputs) &&
                          unchanged(edges_.data() + input_count_, outputs);
    if (!repeated) check(device, inputs, outputs);
  }

  const bp_plugin_binding* inputs() const { return translated_.data(); }
  const bp_plugin_binding* outputs() const { return translated_.data() + plugin_input_count_; }

 private:
  /// The host's inputs, and then its outputs.
  struct Edge {
    bp_binding bound = {};
    const Slot* slot = nullptr;  ///< Null for an empty tensor.
    bp_plugin_binding raw = {};
    std::uint32_t partner = BP_NONE;  ///< The edge that replaces this one, or that it replaces.
  };
  struct Place {
    Buffer::Extent extent;
    std::uint32_t edge;
  };

  static bool unchanged(const Edge* edge, Span<const bp_binding> given) {
    for (const bp_binding& binding : given) {
      if (edge->slot != nullptr &&
          (binding.buffer != edge->bound.buffer || binding.offset != edge->bound.offset ||
           !edge->slot->serves(edge->bound.buffer))) {
        return false;
      }
      ++edge;
    }
    return true;
  }

  void check(const Device& device, Span<const bp_binding> inputs, Span<const bp_binding> outputs);
  Buffer::Extent resolve(const Device& device, std::uint32_t edge);
  void check_overlaps();
  std::string name(std::uint32_t edge) const;

  bool checked_ = false;
  std::uint32_t input_count_;
  std::uint32_t plugin_input_count_;
  std::vector<Edge> edges_;
  std::vector<bp_plugin_binding> translated_;
  std::vector<std::uint32_t> sources_;  ///< The edge behind each of `translated_`.
  std::vector<TensorType> types_;
  std::vector<Place> places_;
};

}  // namespace backplane::core
