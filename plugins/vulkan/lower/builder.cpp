#include "lower/builder.hpp"

#include <array>

namespace backplane::vulkan {
namespace {

/// A small arena may double, so that fewer steps need a barrier between them.
constexpr kit::MemoryTraits arena_traits{.alignment = 256,
                                         .max_elements = max_elements,
                                         .small_arena_bytes = 32 << 20,
                                         .max_spare_bytes = 32 << 20};
constexpr kit::ChainTraits fusion_traits{.max_nodes = max_chain_nodes,
                                         .max_leaves = max_chain_leaves,
                                         .max_recomputed = 1 << 16,
                                         .quantizes = true};

}  // namespace

Builder::Builder(GraphView source, Span<kit::Constant* const> constants, Target& target)
    : Planner(source, constants, arena_traits, fusion_traits), target_(target) {}

void Builder::locate(Storage& constant) { constant.owner = target_.plain(*constant.source); }

View Builder::splat(bp_element element, Number value) {
  const View scalar = allocate(element, {});
  fill(value, scalar);
  return scalar;
}

void Builder::emit(std::string label, Views reads, const View& y, Dispatch dispatch) {
  for (const View& read : reads) {
    if (const auto found = postponed_.extract(read.storage)) {
      PostponedNorm& norm = found.mapped();
      emit("norm", {norm.x, norm.scale, View{}}, norm.y, std::move(norm.dispatch));
    }
  }
  add_step(std::move(label), reads, {y});
  dispatches_.push_back(std::move(dispatch));
}

void Builder::emit(std::string label, const FusedElementwise& code, const View& y) {
  std::array<View, max_chain_leaves> reads;
  std::ranges::transform(code.leaves, reads.begin(), &FusedElementwise::Leaf::view);
  emit(std::move(label), reads, y, evaluate(code, y));
  for (const View& read : reads) allow_in_place(read, y);
}

void Builder::postpone(PostponedNorm norm) {
  const std::uint32_t storage = norm.y.storage;
  postponed_.emplace(storage, std::move(norm));
}

const PostponedNorm* Builder::postponed(const View& rows) const {
  const auto found = postponed_.find(rows.storage);
  if (found == postponed_.end()) return nullptr;
  const View& y = found->second.y;
  const std::int64_t length = y.shape.back();
  return y.reshaped({y.count() / length, length}) == rows ? &found->second : nullptr;
}

void Builder::emit_conversion(const View& from, const View& to, Dispatch dispatch) {
  const std::array<View, max_chain_leaves> reads{from};
  emit("copy", reads, to, std::move(dispatch));
}

void Builder::copy(const View& from, const View& to) {
  emit_conversion(from, to, conversion(from, to));
}

void Builder::fill(Number value, const View& to) {
  emit("fill", {kit::compute_element(to.element), {{{}, value}}}, to);
}

View Builder::arranged(const View& view, bp_element element, const Order& order,
                       std::int64_t multiple) {
  Shape shape = view.shape;
  if (multiple > 1) shape[order.back()] = round_up(shape[order.back()], multiple);
  const Layout wanted = Layout::dense(element, shape, order);
  if (view.element == element && view.is_laid_out_as(wanted) &&
      view.offset * view.element_size() % vector_bytes == 0) {
    return {wanted, view.storage, view.offset};
  }
  const std::string form =
      concat(static_cast<const Layout&>(view), '+', view.offset, " as ", wanted);
  View& made = arranged_[concat(view.storage, ' ', form)];
  if (made) return made;

  check_size(shape);
  Dispatch dispatch = conversion(view.transposed(order), View{wanted}.transposed(order),
                                 shape == view.shape ? BP_NONE : order.size() - 1);
  // The address that a packer gives the shader is that of the constant's start.
  if (is_weight(view) && view.offset == 0) {
    made = add_constant(wanted, nullptr,
                        target_.packed(*storage(view).source, form, wanted.bytes(), dispatch));
  } else {
    made = allocate(element, shape, order);
    emit_conversion(view, made, std::move(dispatch));
  }
  return made;
}

View Builder::reshaped(const View& view, const Shape& shape) {
  const std::optional<View> same = view.reshaped(shape);
  return same ? *same : dense(view).reshaped(shape).value();
}

bool Builder::is_weight(const View& view) const {
  const Storage& whole = storage(view);
  return whole.source != nullptr && view.bytes() == whole.bytes &&
         view.distinct_count() == view.count();
}

std::optional<float> Builder::magnitude(const View& view) const {
  const kit::Constant* source = storage(view).source;
  if (source == nullptr || view.element != BP_F32) return std::nullopt;
  return target_.magnitude(*source);
}

}  // namespace backplane::vulkan
