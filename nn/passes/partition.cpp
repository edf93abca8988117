#include "passes/partition.hpp"

#include <map>

namespace backplane::nn {
namespace {

void sort_and_deduplicate(std::vector<std::uint32_t>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

}  // namespace

bool is_scalar_fill(NodeView node) {
  return node.op() == BP_OP_FILL && node.output_type().rank() == 0;
}

std::vector<Part> partition(GraphView graph, Span<const std::uint32_t> devices, TensorIds outputs) {
  std::vector<Part> parts;
  std::vector<std::size_t> part_of(graph.tensor_count(), BP_NONE);
  std::map<std::uint32_t, std::size_t> latest_of_device;
  for (const NodeView node : graph) {
    const std::uint32_t device = devices[node.index()];
    if (device == BP_NONE) continue;
    // A node joins its device's latest part, unless it needs something from after that.
    std::size_t& chosen = latest_of_device.try_emplace(device, parts.size()).first->second;
    for (const std::uint32_t id : node.inputs()) {
      if (part_of[id] != BP_NONE && part_of[id] > chosen) chosen = parts.size();
    }
    if (chosen == parts.size()) parts.push_back({device, {}, {}, {}});

    parts[chosen].nodes.push_back(node.index());
    for (const std::uint32_t id : node.outputs()) part_of[id] = chosen;
    for (const std::uint32_t id : node.inputs()) {
      const bp_tensor& tensor = graph.tensor(id);
      const bool crosses = part_of[id] != BP_NONE && part_of[id] != chosen;
      if (crosses) parts[part_of[id]].outputs.push_back(id);
      if (crosses || (tensor.producer == BP_NONE && tensor.constant == BP_NONE)) {
        parts[chosen].inputs.push_back(id);
      }
    }
  }
  for (const std::uint32_t id : outputs) parts[part_of[id]].outputs.push_back(id);
  for (Part& part : parts) {
    sort_and_deduplicate(part.inputs);
    sort_and_deduplicate(part.outputs);
  }
  return parts;
}

}  // namespace backplane::nn
