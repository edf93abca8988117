// Writes a graph of the ABI's operators as ONNX.
#pragma once

#include <backplane/host/graph.hpp>
#include <functional>
#include <map>

#include "onnx/export/builder.hpp"
#include "onnx/tensor_proto.hpp"

namespace backplane::nn {

/// A layer that is written as ONNX's own operator, so that the file can be trained further.
struct LayerMark {
  enum class Kind { dropout, batch_norm };
  Kind kind = Kind::dropout;
  std::vector<std::uint32_t> inputs;
  double share = 0;  ///< The dropout's ratio, or the norm's momentum.
  double epsilon = 0;
};

/// A forward pass for inference, whose inputs are the network's and then its weights.
struct TracedGraph {
  Graph graph;
  std::uint32_t output = 0;
  std::map<std::uint32_t, LayerMark> marks;  ///< By the layer's result.
};

/// Traces the network with a batch size, or with that of its examples if given 0.
using Tracer = std::function<TracedGraph(std::int64_t batch)>;

/// A graph has fixed shapes, so this traces several batch sizes and sees which numbers follow them.
/// If anything but extents and positions does, or not linearly, the batch stays fixed.
std::string export_onnx(const Tracer& trace, std::size_t input_count,
                        Span<const NamedTensor> weights, const ExportTarget& target = {});

}  // namespace backplane::nn
