// Resizing and padding pictures, which come as GATHERs along their spatial axes.
#include <array>
#include <backplane/kit/plan/interpolation.hpp>

#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

struct Resampling {
  std::array<std::size_t, 2> axes;
  std::array<kit::Tap, 2> taps;  ///< Without weights if the axes differ.
  kit::Epilogue nodes;
};

std::optional<Resampling> match_resampling(Lowering& lowering, NodeView first) {
  const auto indices_of = [&](NodeView node) {
    const bool is_spatial = node.op() == BP_OP_GATHER && axis_of(node) >= 2;
    const View indices = is_spatial ? lowering.known(node.inputs()[1]) : View{};
    return indices.element == BP_I64 && indices.rank() == 1 ? indices : View{};
  };
  if (!indices_of(first)) return std::nullopt;
  if (const std::optional<kit::Interpolation> sum = kit::match_interpolation(lowering, first, 2))
    return Resampling{{sum->axis, sum->axis}, {sum->taps[0], sum->taps[1]}, sum->nodes};
  const std::optional<NodeView> second = lowering.sole_reader(first.outputs()[0]);
  if (!second || !indices_of(*second) || axis_of(*second) == axis_of(first)) return std::nullopt;
  kit::Epilogue nodes = kit::Epilogue::after(first);
  nodes.pass(*second);
  return Resampling{{axis_of(first), axis_of(*second)},
                    {kit::Tap{indices_of(first), {}}, kit::Tap{indices_of(*second), {}}},
                    nodes};
}

}  // namespace

bool lower_resampling(Lowering& lowering, NodeView node) {
  if (kit::compute_element(node.input_type(0).element) != BP_F32) return false;
  const std::optional<Resampling> found = match_resampling(lowering, node);
  if (!found) return false;
  const auto& [axes, taps, nodes] = *found;
  const View x = lowering.operand(node, 0);
  const bool is_weighted = static_cast<bool>(taps[0].weights);
  const bool fits =
      lowering.is_narrowed(x) &&
      (!is_weighted || (lowering.fits_f16(taps[0].weights) && lowering.fits_f16(taps[1].weights)));
  const View y = lowering.place(nodes.result, lowering.stored(nodes.result, fits),
                                lowering.order_for(nodes.result, x.order()));

  ResamplingParameters p{};
  std::vector<Shape> strides{x.strides, y.strides};
  for (std::size_t i = 0; i < taps.size(); ++i) {
    p.extents[i] = static_cast<int>(x.shape[axes[i]]);
    p.strides[i] = static_cast<int>(x.strides[axes[i]]);
    strides[0][axes[i]] = 0;
    for (const View& table : {taps[i].indices, taps[i].weights}) {
      strides.push_back(Shape::filled(x.rank(), 0));
      if (table) strides.back()[axes[i]] = table.strides[0];
    }
  }
  p.axes = walk(y.shape, y.order(), strides);
  int quads = 0;
  if (has_vectors(p.axes, 0, x.offset) && has_vectors(p.axes, 1, y.offset) &&
      (p.strides[0] | p.strides[1]) % 4 == 0) {
    quads = p.axes.extents[0].value % 8 == 0 ? 2 : 1;
    widen(p.axes, 4 * quads);
  }
  lowering.emit("resample", {x, taps[0].indices, taps[0].weights, taps[1].indices, taps[1].weights},
                y,
                Dispatch("resampling", {x.element, y.element, is_weighted, quads}, p)
                    .for_each(p.axes.count, 24));
  lowering.define_fused(nodes, y);
  return true;
}

}  // namespace backplane::vulkan
