#include "session/decoding_region.hpp"

#include <bit>

#include "passes/simplify.hpp"
#include "session/compile.hpp"
#include "session/length_samples.hpp"

namespace backplane::nn {
namespace {

/// With less, lowering takes short cuts for extents of 0 and 1.
constexpr std::int64_t shortest_past = 2;
/// More are a prompt, whose number seldom comes again.
constexpr std::int64_t max_new_tokens = 16;
constexpr std::int64_t least_capacity = 128;
/// A larger input, such as an encoder's states, is seldom made anew for each token.
constexpr std::uint64_t max_copied_input_bytes = 64 << 10;

bool is_all_ones(const Held& value) {
  if (value.data == nullptr || value.place.buffer != 0) return false;
  const std::vector<double> all = Tensor(value.type, value.data).reals();
  return std::ranges::count(all, 1) == std::ssize(all);
}

}  // namespace

DecodingRun::DecodingRun(DecodingRegion& region, std::int64_t length, Frame& frame,
                         ExecutionContext& context)
    : region_(region),
      context_(context),
      types_(region.executable.output_types),
      places_(types_.size()) {
  const Held on_device = context.allocate({BP_I64, {}});
  context.queue().write(on_device.place, &length, sizeof length);
  length_ = {length, on_device.place};
  for (DecodingRegion::Group& group : region.groups) {
    const Held& all = memory_.emplace_back(group.tensors.allocate(context));
    std::vector<const Held*> dense;
    for (const std::size_t input : group.inputs) dense.push_back(&frame.values[input]);
    group.tensors.copy_in(context, all, dense, length_);
    for (std::size_t i = 0; i < dense.size(); ++i) {
      frame.values[group.inputs[i]].place = group.tensors.place(all, i);
      frame.values[group.inputs[i]].buffer = all.buffer;
    }
    for (std::size_t i = 0; i < group.outputs.size(); ++i) {
      types_[group.outputs[i]] = group.tensors.type_out(length);
      places_[group.outputs[i]] = group.tensors.place(all, i);
    }
  }
  frame.values.push_back(on_device);
}

void DecodingRun::fix_addresses(Frame& frame, bool results_on_device) {
  if (context_.deployment().devices.primary().has_host_memory()) return;
  for (std::size_t i = 0; i < frame.values.size(); ++i) {
    Held& input = frame.values[i];
    if (input.place.buffer == 0 || input.buffer || !executable().reads_input[i] ||
        input.type.bytes() > max_copied_input_bytes)
      continue;
    const Held own = context_.allocate(input.type);
    context_.queue().copy(own.place, input.place, input.type.bytes());
    input.place = own.place;
    input.buffer = own.buffer;
  }
  for (std::size_t i = 0; results_on_device && i < places_.size(); ++i) {
    if (places_[i].buffer != 0) continue;
    places_[i] = dense_outputs_.emplace_back(i, context_.allocate(types_[i])).second.place;
  }
}

void DecodingRun::copy_out(Span<Output> outputs) {
  const Device& device = context_.deployment().devices.primary().device;
  for (const auto& [position, own] : dense_outputs_) {
    outputs[position].buffer = device.allocate(own.type.bytes());
    context_.queue().copy(outputs[position].buffer, own.place, own.type.bytes());
  }
  for (std::size_t i = 0; i < memory_.size(); ++i) {
    DecodingRegion::Group& group = region_.groups[i];
    std::vector<Output*> dense;
    for (const std::size_t output : group.outputs) dense.push_back(&outputs[output]);
    if (!dense.empty()) group.tensors.copy_out(context_, memory_[i], dense, length_);
  }
}

std::optional<std::size_t> DecodingRegions::growing_axis(std::size_t position,
                                                         const TensorType& type) const {
  if (inputs_[position].role == DecoderInput::cache) return inputs_[position].axis;
  if (inputs_[position].role == DecoderInput::mask && type.rank() > 0) return type.rank() - 1;
  return {};
}

std::vector<LiveType> DecodingRegions::key_of(const Frame& frame, std::int64_t length) const {
  std::vector<LiveType> key;
  key.reserve(inputs_.size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Held& value = frame.values[i];
    const DecoderInput::Role role = inputs_[i].role;
    LiveType& own = key.emplace_back(LiveType{value.type});
    if (const auto axis = growing_axis(i, value.type)) own.type.shape[*axis] -= length;
    if (role == DecoderInput::mask && is_all_ones(value))
      own.constant = Tensor::of_integers({}, {1});
    if (role == DecoderInput::has_past && value.place.buffer == 0)
      own.constant = Tensor(value.type, value.data);
  }
  return key;
}

std::vector<LiveType> DecodingRegions::types_for(std::vector<LiveType> key,
                                                 std::int64_t length) const {
  for (std::size_t i = 0; i < key.size(); ++i) {
    const std::optional<std::size_t> axis = growing_axis(i, key[i].type);
    if (!axis) continue;
    key[i].type.shape[*axis] += length;
    if (key[i].constant) key[i] = counting(key[i].type, 1, 0);
  }
  return key;
}

void DecodingRegions::prepare(DecodingRegion& region, std::int64_t length,
                              ExecutionContext& context) const {
  LengthSamples samples(context, region.site,
                        [&](std::int64_t past) { return types_for(region.key, past); });
  const std::int64_t most = region.last;
  std::optional<PaddedProgram> trial = samples.padded(region.first, most, {});
  if (!trial) {
    // A table of positions may end on the way, or a window begin to slide.
    const std::int64_t reach = samples.reach(region.first = length, length, most);
    if (reach < length) return;
    region.last = reach;
    if (samples.padded(shortest_past, reach, {})) region.first = shortest_past;
    trial = samples.padded(region.first, reach, {});
  }
  if (!trial) return;

  const Program& longest = samples.at(region.last);
  const std::vector<ValueId>& wanted = region.site.wanted;
  std::vector<CacheEdge> caches;
  std::vector<std::uint32_t> replaces(wanted.size(), BP_NONE);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].role != DecoderInput::cache) continue;
    const auto found =
        std::ranges::find(wanted, region.site.body->outputs[inputs_[i].output.value()]);
    if (found == wanted.end()) return;
    const auto output = static_cast<std::size_t>(found - wanted.begin());
    const std::size_t axis = inputs_[i].axis;
    TensorType present = longest.outputs[output].type(), past = longest.input(i).type();
    Shape& slopes = trial->slopes[output];
    if (present.rank() != past.rank() || present.shape[axis] < past.shape[axis] ||
        slopes[axis]-- != 1)
      return;
    past.shape[axis] = present.shape[axis];
    if (past != present || past.count() == 0) return;
    caches.push_back({i, axis, output, present.shape[axis]});
    replaces[output] = static_cast<std::uint32_t>(i);
  }
  const auto grows = [](const Shape& slopes) {
    return std::ranges::count(slopes, 0) != std::ssize(slopes);
  };
  if (std::ranges::any_of(trial->slopes, grows)) return;

  Program program = samples.padded(region.first, region.last, caches).value().program;
  std::vector<TensorType> types;
  for (std::size_t i = 0; i < inputs_.size(); ++i) types.push_back(program.input(i).type());
  Checks checks = append_checks(program);
  region.executable = compile(simplify(program), std::move(checks), context, replaces);
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const std::optional<std::size_t> axis = growing_axis(i, types[i]);
    const auto cache = std::ranges::find(caches, i, &CacheEdge::input);
    if (!axis || (cache == caches.end() && !region.executable.reads_input[i])) continue;
    PaddedTensors own(types[i], *axis, region.key[i].type.shape[*axis],
                      cache == caches.end() ? -1 : cache->capacity - region.last);
    auto group = std::ranges::find_if(
        region.groups, [&](const auto& other) { return other.tensors.is_like(own); });
    if (group == region.groups.end()) group = region.groups.insert(group, {std::move(own)});
    group->tensors.add();
    group->inputs.push_back(i);
    if (cache != caches.end()) group->outputs.push_back(cache->output.value());
  }
}

std::optional<DecodingRun> DecodingRegions::begin(Frame& frame, ExecutionContext& context) {
  if (frame.values.size() != inputs_.size() || frame.hands_over_results) return {};
  std::int64_t length = -1;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Held& value = frame.values[i];
    if (!value.is_tensor()) return {};
    if (inputs_[i].role == DecoderInput::tokens && value.type.rank() > 0 &&
        value.type.shape.back() > max_new_tokens)
      return {};
    if (inputs_[i].role != DecoderInput::cache) continue;
    if (length >= 0 && length != value.type.shape[inputs_[i].axis]) return {};
    length = value.type.shape[inputs_[i].axis];
  }
  if (length < shortest_past) return {};

  std::vector<LiveType> key = key_of(frame, length);
  const auto found = std::ranges::find_if(regions_, [&](const DecodingRegion& region) {
    return region.first <= length && length <= region.last && region.site == frame.site &&
           region.key == key;
  });
  if (found != regions_.end()) {
    regions_.splice(regions_.begin(), regions_, found);
  } else {
    const auto capacity = static_cast<std::int64_t>(std::bit_ceil(std::uint64_t(length) + 1));
    DecodingRegion region{frame.site, std::move(key), shortest_past,
                          std::max(capacity, least_capacity) - 1};
    prepare(region, length, context);
    regions_.push_front(std::move(region));
    if (regions_.size() > context.deployment().plan_limit()) regions_.pop_back();
  }
  if (regions_.front().executable.stages.empty()) return {};
  return DecodingRun(regions_.front(), length, frame, context);
}

}  // namespace backplane::nn
