#include "runtime/bindings.hpp"

#include <algorithm>
#include <tuple>

namespace backplane::core {

Bindings::Bindings(const GraphStorage& graph, const Lowered& lowered)
    : input_count_(static_cast<std::uint32_t>(graph.inputs.size())),
      plugin_input_count_(static_cast<std::uint32_t>(lowered.inputs.size())),
      edges_(graph.inputs.size() + graph.outputs.size()),
      sources_(lowered.inputs) {
  types_.reserve(edges_.size());
  for (const std::uint32_t input : graph.inputs) {
    types_.push_back(TensorType::from(graph.tensors[input].type));
  }
  for (const bp_output& output : graph.outputs) {
    if (output.replaces != BP_NONE) {
      edges_[types_.size()].partner = output.replaces;
      edges_[output.replaces].partner = static_cast<std::uint32_t>(types_.size());
    }
    types_.push_back(TensorType::from(graph.tensors[output.tensor].type));
  }
  for (const std::uint32_t output : lowered.outputs) sources_.push_back(input_count_ + output);
  translated_.resize(sources_.size());
  places_.reserve(edges_.size());
}

std::string Bindings::name(std::uint32_t edge) const {
  return edge < input_count_ ? concat("input ", edge) : concat("output ", edge - input_count_);
}

Buffer::Extent Bindings::resolve(const Device& device, std::uint32_t edge) try {
  const bp_binding bound = edges_[edge].bound;
  const Buffer& buffer = Buffer::peek(bound.buffer, device);
  if (buffer.is_for_copies()) {
    fail(BP_INVALID_ARGUMENT, "the buffer is in host memory, which plans on ", device.id(),
         " cannot use; copy it to a device buffer");
  }
  const Buffer::Extent extent = buffer.extent(bound.offset, types_[edge].bytes());
  const std::size_t element_size = bp_element_size(types_[edge].element);
  if ((extent.begin & (element_size - 1)) != 0) {
    fail(BP_INVALID_ARGUMENT, "the address at offset ", bound.offset, " is not a multiple of ",
         element_size);
  }
  edges_[edge].slot = slots::find(bound.buffer);
  edges_[edge].raw = buffer.raw(bound.offset);
  return extent;
} catch (const Error& error) {
  fail(error.status(), name(edge), " (", types_[edge], "): ", error.what());
}

void Bindings::check(const Device& device, Span<const bp_binding> inputs,
                     Span<const bp_binding> outputs) {
  checked_ = false;
  if (inputs.size() != input_count_ || outputs.size() != edges_.size() - input_count_) {
    fail(BP_INVALID_ARGUMENT, "the plan has ", input_count_, " inputs and ",
         edges_.size() - input_count_, " outputs, but ", inputs.size(), " and ", outputs.size(),
         " were bound");
  }
  places_.clear();
  for (std::uint32_t i = 0; i < edges_.size(); ++i) {
    if (types_[i].count() == 0) continue;
    Edge& edge = edges_[i];
    edge.bound = i < input_count_ ? inputs[i] : outputs[i - input_count_];
    const Buffer::Extent extent = resolve(device, i);
    if (edge.partner != BP_NONE && i < input_count_) continue;  // Its output stands for both.
    if (edge.partner != BP_NONE && (edge.raw.buffer != edges_[edge.partner].raw.buffer ||
                                    edge.raw.offset != edges_[edge.partner].raw.offset)) {
      fail(BP_INVALID_ARGUMENT, name(i), " replaces ", name(edge.partner),
           ", so the two must have the same binding");
    }
    places_.push_back({extent, i});
  }
  check_overlaps();
  for (std::size_t i = 0; i < sources_.size(); ++i) translated_[i] = edges_[sources_[i]].raw;
  checked_ = true;
}

void Bindings::check_overlaps() {
  std::ranges::sort(places_, {}, [](const Place& place) {
    return std::tuple(place.extent.space, place.extent.begin);
  });
  // Of the places so far in this space, the one that reaches furthest. An output that overlaps
  // anything is caught when the second of the two comes, and until then an output is this one.
  const Place* furthest = nullptr;
  for (const Place& place : places_) {
    const bool overlaps = furthest != nullptr && furthest->extent.overlaps(place.extent);
    if (overlaps && std::max(furthest->edge, place.edge) >= input_count_) {
      fail(BP_INVALID_ARGUMENT, name(std::max(furthest->edge, place.edge)), " overlaps ",
           name(std::min(furthest->edge, place.edge)),
           "; an output may share memory only with an input that it is declared to replace");
    }
    if (!overlaps || place.extent.end > furthest->extent.end) furthest = &place;
  }
}

}  // namespace backplane::core
