// Resizing and padding images, along two axes in one pass.
#include <backplane/kit/plan/interpolation.hpp>

#include "kernels/images.hpp"
#include "lower/lowering.hpp"

namespace backplane::cuda {
namespace {

using kernels::Resampling;

/// A weighted sum of gathers, or one alone.
std::optional<kit::Interpolation> along_one_axis(Lowering& lowering, NodeView gather) {
  if (gather.op() != BP_OP_GATHER) return std::nullopt;
  if (auto sum = kit::match_interpolation(lowering, gather, Resampling::max_taps)) return sum;
  const auto axis = static_cast<std::size_t>(gather.integer(BP_ATTR_AXIS));
  const View& indices = lowering.known(gather.inputs()[1]);
  if (axis < 2 || indices.element != BP_I64 || indices.rank() != 1) return std::nullopt;
  kit::Interpolation lone{axis, {{indices, {}}}, kit::Epilogue::after(gather)};
  lone.nodes.nodes.push_back(gather.index());
  return lone;
}

void emit_resampling(Lowering& lowering, std::vector<Resampling> axes, Views tables, float outside,
                     const View& x, kit::Epilogue nodes, bool fits_f16) {
  // A resize of 16-bit floats is computed in float32.
  const std::optional<NodeView> next = lowering.sole_reader(nodes.result);
  if (next && next->op() == BP_OP_CAST && is_half(next->output_type().element)) nodes.pass(*next);
  const View y = lowering.place(nodes.result, lowering.stored(nodes.result, fits_f16),
                                lowering.order_for(nodes.result, x));
  std::vector<View> reads(tables.begin(), tables.end());
  reads.push_back(x);
  lowering.emit("resample", reads, {y},
                [axes = std::move(axes), outside](const LaunchContext& context, Tensors t) {
                  std::vector<Resampling> bound = axes;
                  const Tensor* table = t.data();
                  for (Resampling& axis : bound) {
                    for (std::size_t tap = 0; tap < axis.taps; ++tap) {
                      axis.indices[tap] = *table++;
                      axis.weights[tap] = *table++;
                    }
                  }
                  kernels::resample(context, bound, outside, table[0], table[1]);
                });
  lowering.define_fused(nodes, y);
}

bool lower_margins(Lowering& lowering, NodeView pad, const View& x) {
  const std::optional<Number>& value = lowering.number(pad.inputs()[1]);
  const Ints strides = pad.ints(BP_ATTR_STRIDES);
  std::vector<Resampling> axes;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    if (pad.output_type().shape[axis] == x.shape[axis]) continue;
    if (strides[axis] != 1) return false;
    axes.push_back({.axis = axis, .start = pad.ints(BP_ATTR_STARTS)[axis]});
  }
  if (!value || axes.empty() || axes.size() > 2 || axes[0].axis == 0) return false;
  emit_resampling(lowering, axes, {}, static_cast<float>(value->real), x, kit::Epilogue::after(pad),
                  lowering.is_narrowed(x) && value->real == 0);
  return true;
}

}  // namespace

bool lower_resampling(Lowering& lowering, NodeView node) {
  const View x = lowering.operand(node, 0);
  if (x.rank() < 3 || compute_element(x.element) != BP_F32) return false;
  if (node.op() == BP_OP_PAD) return lower_margins(lowering, node, x);

  std::vector<Resampling> axes;
  std::vector<View> tables;
  kit::Epilogue nodes;
  bool fits_f16 = lowering.is_narrowed(x);
  for (std::optional<kit::Interpolation> found = along_one_axis(lowering, node); found;) {
    axes.push_back({.axis = found->axis, .taps = found->taps.size()});
    for (const kit::Tap& tap : found->taps) {
      tables.insert(tables.end(), {tap.indices, tap.weights});
      fits_f16 = fits_f16 && (!tap.weights || lowering.fits_f16(tap.weights));
    }
    nodes.nodes.insert(nodes.nodes.end(), found->nodes.nodes.begin(), found->nodes.nodes.end());
    nodes.result = found->nodes.result;
    const Span<const std::uint32_t> readers = lowering.readers(nodes.result);
    if (axes.size() == 2 || readers.empty() || lowering.is_output(nodes.result)) break;
    found = along_one_axis(lowering, lowering.graph().node(readers[0]));
    if (found && (found->axis == axes[0].axis || found->taps.size() != readers.size())) break;
  }
  if (axes.empty()) return false;
  emit_resampling(lowering, axes, tables, 0, x, nodes, fits_f16);
  return true;
}

}  // namespace backplane::cuda
