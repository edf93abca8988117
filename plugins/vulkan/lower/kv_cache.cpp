// ROTARY and CACHE_UPDATE. Keys are turned on their way into the cache.
#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

/// The CACHE_UPDATE that alone reads what the node makes, if it can be lowered now.
std::optional<NodeView> update_after(const Lowering& lowering, NodeView rotary) {
  const std::optional<NodeView> next = lowering.sole_reader(rotary.outputs()[0]);
  const bool is_ready = next && next->op() == BP_OP_CACHE_UPDATE &&
                        lowering.is_ready(next->inputs()[0]) &&
                        lowering.is_ready(next->inputs()[2]);
  return is_ready ? next : std::nullopt;
}

}  // namespace

void lower_head_move(Lowering& lowering, NodeView node) {
  const bool rotates = node.op() == BP_OP_ROTARY;
  const View x = lowering.operand(node, rotates ? 0 : 1);
  const View cosines = rotates ? lowering.operand(node, 1).broadcast(x.shape) : View{};
  const View sines = rotates ? lowering.operand(node, 2).broadcast(x.shape) : View{};
  const std::optional<NodeView> update = rotates ? update_after(lowering, node) : node;
  const NodeView last = update.value_or(node);
  lowering.mark_done(last.index());

  const std::uint32_t tensor = last.outputs()[0];
  const View starts = update ? lowering.operand(last, 2) : View{};
  const View y = update
                     ? lowering.modifiable(last, last.output_type().element)
                     : lowering.allocate(lowering.stored(tensor, lowering.is_narrowed(x)), x.shape);
  Shape shape = x.shape, y_strides = y.strides;
  if (rotates) shape[3] /= 2;
  if (update) y_strides[2] = 0;
  const auto half_stride = [&](const View& view) {
    return rotates ? static_cast<int>(shape[3] * view.strides[3]) : 0;
  };
  const HeadParameters p{
      walk(shape, row_major(4),
           {x.strides, cosines.strides, sines.strides,
            update ? Shape{starts.strides[0], 0, 0, 0} : Shape{}, y_strides, coordinate(4, 2)}),
      {half_stride(x), half_stride(cosines), half_stride(sines), half_stride(y)},
      static_cast<int>(y.shape[2]),
      static_cast<int>(y.strides[2])};
  lowering.emit(
      update ? "cache_update" : "rotary", {x, cosines, sines, starts}, y,
      Dispatch("kv_cache",
               {x.element, cosines.element, sines.element, y.element, update.has_value()}, p)
          .for_each(p.axes.count, 8));
  lowering.define(tensor, y);
}

}  // namespace backplane::vulkan
