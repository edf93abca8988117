// What scales and shifts each channel of images, and then activates it: batch, group and instance
// norms, and squeeze-and-excitation gates.
#include "kernels/rows.hpp"
#include "lower/epilogue.hpp"

namespace backplane::cuda {
namespace {

constexpr std::int64_t pack = 8;

Shape by_pixel(const Shape& images) {
  return {images[0], images[1], product(Ints(images).subspan(2))};
}

/// Whether the images are whole packs, along their channels or along their pixels.
bool has_packs(const View& images, bool along_channels) {
  const std::optional<View> flat = images.reshaped(by_pixel(images.shape));
  if (!flat || compute_element(images.element) != BP_F32 || !is_aligned(images)) return false;
  return along_channels ? has_aligned_pixels(*flat) && flat->shape[1] % pack == 0
                        : has_aligned_rows(*flat) && flat->shape[2] % pack == 0;
}

/// Takes the next node if it is that operator with a coefficient, which it gives as [N, C].
View take_coefficient(Lowering& lowering, Epilogue& walk, std::optional<NodeView>& next, bp_op op) {
  if (!next || next->op() != op || next->output_type() != lowering.graph().type(walk.result) ||
      (op == BP_OP_SUB && next->inputs()[0] != walk.result)) {
    return {};
  }
  const std::uint32_t other = walk.other_input(*next);
  if (!lowering.is_ready(other) || (lowering.number(other) && walk.nodes.empty())) return {};
  const View all = lowering.view(other).broadcast(next->output_type().shape);
  const View own{{all.element, {all.shape[0], all.shape[1]}, {all.strides[0], all.strides[1]}},
                 all.storage,
                 all.offset};
  if (own.distinct_count() != all.distinct_count()) return {};
  walk.pass(*next);
  next = lowering.sole_reader(walk.result);
  return own;
}

View in_packs(Lowering& lowering, const View& coefficient) {
  if (!coefficient) return {};
  const View distinct = coefficient.varies_along(0) ? coefficient : coefficient.narrowed(0, 0, 1);
  return lowering.arranged(distinct, distinct.element).broadcast(coefficient.shape);
}

/// Leaves it to a convolution if that is the only reader, or else computes it.
void define_affine(Lowering& lowering, Affine affine, std::uint32_t tensor, bp_element element) {
  for (View* coefficient : {&affine.centre, &affine.scale, &affine.shift})
    *coefficient = in_packs(lowering, *coefficient);
  const std::optional<NodeView> reader = lowering.sole_reader(tensor);
  if (reader && reader->op() == BP_OP_CONV && reader->inputs()[1] != tensor && is_half(element) &&
      affine.x.element == element && has_packs(affine.x, true)) {
    lowering.prologues.emplace(tensor, affine);
  } else {
    emit_affine(lowering, affine, tensor, element);
  }
}

void emit_channel_affine(Lowering& lowering, const Affine& affine, const View& y) {
  const View from = lowering.reshaped(affine.x, by_pixel(y.shape)),
             to = lowering.reshaped(y, by_pixel(y.shape));
  lowering.emit("channel_affine", {from, affine.centre, affine.scale, affine.shift}, {to},
                [activation = affine.activation](const LaunchContext& context, Tensors t) {
                  kernels::channel_affine(context, {t[1], t[2], t[3], activation}, t[0], t[4]);
                });
  lowering.allow_in_place(from, to);
}

/// For images that are not in whole packs.
void emit_as_chain(Lowering& lowering, const Affine& affine, const View& y) {
  using Source = kernels::FusedElementwise::Source;
  kernels::FusedElementwise chain{BP_F32, {}, {}};
  std::vector<View> operands{affine.x};
  for (const auto& [op, coefficient] : {std::pair(BP_OP_SUB, affine.centre),
                                        {BP_OP_MUL, affine.scale},
                                        {BP_OP_ADD, affine.shift}}) {
    if (!coefficient) continue;
    const auto place = static_cast<std::uint8_t>(chain.exprs.size());
    const Source value = place == 0 ? Source{Source::operand, 0}
                                    : Source{Source::expr, static_cast<std::uint8_t>(place - 1)};
    chain.exprs.push_back(
        {op, 0, {value, {Source::operand, static_cast<std::uint8_t>(place + 1)}}});
    View spread = coefficient;
    while (spread.rank() < y.rank()) {
      spread.shape.push_back(y.shape[spread.rank()]);
      spread.strides.push_back(0);
    }
    operands.push_back(spread);
  }
  emit_elementwise(lowering, chain, operands, y);
}

/// The interpreter's is exact to float32's digits, which takes three times as long.
bool emit_gelu(Lowering& lowering, const View& x, std::uint32_t tensor, bp_element element,
               const Order& order) {
  if (!x.is_dense(order) || !is_aligned(x) || x.count() % pack != 0) return false;
  const View y = lowering.allocate(element, x.shape, order);
  const auto flat = [](const View& dense) {
    return View{Layout::dense(dense.element, {1, 1, dense.count()}), dense.storage, dense.offset};
  };
  emit_channel_affine(lowering, {.x = flat(x), .activation = {.kind = Activation::gelu}}, flat(y));
  lowering.define(tensor, y);
  return true;
}

/// Whether the node normalizes each row of [N, groups, rest], with no scale of its own.
bool normalizes_groups(NodeView norm, const Shape& images) {
  if (norm.op() != BP_OP_LAYER_NORM || norm.inputs().size() != 1) return false;
  const TensorType rows = norm.input_type(0);
  return rows.rank() == 3 && images.size() >= 3 && compute_element(rows.element) == BP_F32 &&
         rows.shape[0] == images[0] && images[1] % rows.shape[1] == 0;
}

}  // namespace

void emit_affine(Lowering& lowering, const Affine& affine, std::uint32_t tensor,
                 bp_element element) {
  const Shape& shape = affine.x.shape;
  const bool along_channels = has_packs(affine.x, true);
  const Order order = along_channels ? channels_last(shape.size()) : row_major(shape.size());
  View y = lowering.place(tensor, element, order);
  if (!has_packs(y, along_channels)) y = lowering.allocate(element, shape, order);
  emit_channel_affine(lowering, affine, y);
  lowering.define(tensor, y);
}

bool lower_affine(Lowering& lowering, const kit::Chain& chain, bp_element element,
                  const Order& order) {
  const std::uint32_t tensor = chain.values.back().tensor;
  const std::size_t rank = chain.shape.size();
  if (chain.element != BP_F32 || compute_element(element) != BP_F32) return false;
  if (chain.values.size() == 2 && chain.values[1].op == BP_OP_GELU && is_half(element))
    return emit_gelu(lowering, lowering.view(chain.values[0].tensor), tensor, element, order);
  if (rank < 3) return false;
  const auto suits = [&](std::uint32_t x) {
    const View& view = lowering.known(x);
    return view && !lowering.number(x) && view.shape == chain.shape &&
           view.distinct_count() == view.count() &&
           (order == channels_last(rank) ? has_packs(view, true)
                                         : order == row_major(rank) && has_packs(view, false));
  };
  // An activation alone is worth it only as a prologue.
  if (const auto found = activation_of(lowering, lowering.producer(tensor));
      found && suits(found->first) && is_half(element) && lowering.reaches(tensor).gemm) {
    define_affine(lowering, {.x = lowering.known(found->first), .activation = found->second},
                  tensor, element);
    return true;
  }
  const auto x = std::ranges::find_if(chain.values,
                                      [&](const auto& v) { return v.op == 0 && suits(v.tensor); });
  if (x == chain.values.end()) return false;
  const auto place = static_cast<std::size_t>(x - chain.values.begin());
  const auto reads_x = [&](const kit::Expr& v) {
    return std::ranges::count(v.operands, place) != 0;
  };
  std::optional<NodeView> next =
      lowering.producer(std::ranges::find_if(chain.values, reads_x)->tensor);
  Epilogue walk{{}, {}, {}, {}, x->tensor};
  // A norm of 16-bit floats is computed in float32.
  const auto take_cast = [&](bool is_last) {
    if (!next || next->op() != BP_OP_CAST ||
        (is_last ? next->outputs()[0] != tensor : next->output_type().element != BP_F32))
      return;
    walk.pass(*next);
    next = lowering.sole_reader(walk.result);
  };
  Affine affine{lowering.known(x->tensor)};
  take_cast(false);
  affine.centre = take_coefficient(lowering, walk, next, BP_OP_SUB);
  affine.scale = take_coefficient(lowering, walk, next, BP_OP_MUL);
  affine.shift = take_coefficient(lowering, walk, next, BP_OP_ADD);
  if (!affine.centre && !affine.scale && !affine.shift) return false;
  if (walk.result != tensor) walk = with_any_activation(lowering, walk);
  next = lowering.sole_reader(walk.result);
  if (walk.result != tensor) take_cast(true);
  if (walk.result != tensor) return false;
  affine.activation = walk.activation;
  define_affine(lowering, affine, tensor, element);
  return true;
}

bool feeds_group_norm(const Lowering& lowering, NodeView reshape) {
  const std::optional<NodeView> norm = lowering.sole_reader(reshape.outputs()[0]);
  return norm && normalizes_groups(*norm, reshape.input_type(0).shape);
}

bool lower_group_norm(Lowering& lowering, NodeView node) {
  const bool is_reshape = node.op() == BP_OP_RESHAPE;
  if (is_reshape && !feeds_group_norm(lowering, node)) return false;
  const NodeView norm = is_reshape ? lowering.sole_reader(node.outputs()[0]).value() : node;
  Epilogue walk = Epilogue::after(norm);
  walk.nodes.push_back(norm.index());
  std::optional<NodeView> next = lowering.sole_reader(walk.result);
  // Exporters spell a group norm as an instance norm with a bias of zeros. The norm gives no -0.
  const auto changes_no_value = [&](NodeView later) {
    if (later.op() == BP_OP_RESHAPE) return normalizes_groups(norm, later.output_type().shape);
    if (later.op() != BP_OP_ADD || later.output_type() != lowering.graph().type(walk.result))
      return false;
    const std::optional<Number>& term = lowering.number(walk.other_input(later));
    return term && term->real == 0;
  };
  for (; next && changes_no_value(*next); next = lowering.sole_reader(walk.result))
    walk.pass(*next);
  const Shape shape = lowering.graph().type(walk.result).shape;
  const std::optional<View> x = lowering.operand(node, 0).reshaped(shape);
  if (!x || !normalizes_groups(norm, shape)) return false;
  const std::optional<View> flat = x->reshaped(by_pixel(shape));
  const View scale = take_coefficient(lowering, walk, next, BP_OP_MUL);
  Affine affine{*x, {}, {}, take_coefficient(lowering, walk, next, BP_OP_ADD)};
  // Plain rows take a single pass.
  if (!flat || (!has_adjacent_rows(*flat) && !is_reshape && !scale)) return false;

  const bool is_packed = has_packs(*x, true) || has_packs(*x, false);
  if (is_packed) walk = with_any_activation(lowering, walk);
  affine.activation = walk.activation;
  affine.centre = lowering.allocate(BP_F32, {shape[0], shape[1]});
  affine.scale = lowering.allocate(BP_F32, {shape[0], shape[1]});
  const View room =
      lowering.workspace(kernels::group_statistics_workspace_bytes(lowering.target.gpu, *flat));
  lowering.emit("group_statistics", {*flat, scale}, {affine.centre, affine.scale, room},
                [groups = norm.input_type(0).shape[1], epsilon = norm.real(BP_ATTR_EPSILON)](
                    const LaunchContext& context, Tensors t) {
                  kernels::group_statistics(context, groups, epsilon, t[0], t[1], t[2], t[3],
                                            t[4].data);
                });
  for (const std::uint32_t index : walk.nodes) lowering.mark_done(index);
  const bool fits_f16 = lowering.is_narrowed(*x) && (!scale || lowering.fits_f16(scale)) &&
                        (!affine.shift || lowering.fits_f16(affine.shift));
  const bp_element element = lowering.stored(walk.result, fits_f16);
  if (is_packed) {
    define_affine(lowering, affine, walk.result, element);
  } else {
    const View y = lowering.place(walk.result, element, lowering.order_for(walk.result, *x));
    emit_as_chain(lowering, affine, y);
    lowering.define(walk.result, y);
  }
  return true;
}

}  // namespace backplane::cuda
