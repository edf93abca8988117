// What the CPU's kernels can absorb.
#include "planner/fusion.hpp"

#include "operators/fused_elementwise.hpp"
#include "scalar/scalar.hpp"

namespace backplane::cpu {
namespace {

/// An epilogue would flush one, and `log(product + 1e-45)` would be minus infinity.
bool is_subnormal(float x) { return std::fpclassify(x) == FP_SUBNORMAL; }

bool has_no_subnormal(const View& view, const std::byte* data, Index count) {
  const Map widen = find_cast(view.element, BP_F32);
  for (Index at = 0; at < count; ++at) {
    float value = 0;
    widen(&value, data + at * view.element_size(), nullptr, nullptr, 1);
    if (is_subnormal(value)) return false;
  }
  return true;
}

/// `none` if the kernels do not have it.
Activation::Kind kind_of(const kit::Activation& f) {
  using enum Activation::Kind;
  if (std::ranges::any_of(std::array{f.slope, f.shift, f.low, f.high}, is_subnormal)) return none;
  switch (f.kind) {
    case kit::Activation::relu:
    case kit::Activation::clamp:
      return f.is_plain() ? clamp : f.is_gate ? hard_swish : hard_sigmoid;
    case kit::Activation::sigmoid:
      return f.is_plain() ? sigmoid : f.is_gate && !f.has_shift() ? silu : none;
    case kit::Activation::tanh: return f.is_plain() ? tanh : none;
    case kit::Activation::gelu: return f.is_plain() ? gelu : none;
    case kit::Activation::gelu_tanh: return f.is_plain() ? gelu_tanh : none;
    default: return none;
  }
}

kit::Epilogue with_activation(const Schedule& schedule, const kit::Epilogue& epilogue) {
  return kit::with_activation(schedule, epilogue, [](const kit::Activation& f) {
    return kind_of(f) != Activation::Kind::none;
  });
}

Activation for_kernels(const kit::Activation& f) {
  return {kind_of(f), f.low, f.high, f.slope, f.shift};
}

/// Those of a QUANTIZE or DEQUANTIZE between float32 and bytes, if they are scalars and ready.
std::optional<Scaling> scaling_of(Schedule& schedule, std::optional<NodeView> node, bp_op op) {
  if (!node || node->op() != op || node->input_type(0).shape != node->output_type().shape ||
      node->input_type(1).element != BP_F32 || bp_element_size(node->input_type(2).element) != 1) {
    return std::nullopt;
  }
  for (const std::uint32_t tensor : node->inputs().subspan(1)) {
    if (!schedule.is_ready(tensor) || schedule.graph().type(tensor).count() != 1)
      return std::nullopt;
  }
  return Scaling{schedule.operand(*node, 1), schedule.operand(*node, 2)};
}

/// Passes over the next node if it is such a one.
Scaling absorb_conversion(Schedule& schedule, kit::Epilogue& found, bp_op op) {
  const std::optional<NodeView> next = schedule.sole_reader(found.result);
  const std::optional<Scaling> scaling = scaling_of(schedule, next, op);
  if (scaling) found.pass(*next);
  return scaling.value_or(Scaling());
}

/// Passes over the addition of a tensor that is dequantized, and takes that one's bytes.
Scaling absorb_quantized_residual(Schedule& schedule, kit::Epilogue& found,
                                  const kit::Layout& sums) {
  const std::optional<NodeView> add = schedule.sole_reader(found.result);
  if (!add || add->op() != BP_OP_ADD || add->input_type(0).shape != sums.shape ||
      add->input_type(1).shape != sums.shape) {
    return {};
  }
  const std::uint32_t other = found.other_input(*add);
  if (other == found.result || schedule.graph().tensor(other).producer == BP_NONE) return {};
  const NodeView source = schedule.producer(other);
  const std::optional<Scaling> scaling = scaling_of(schedule, source, BP_OP_DEQUANTIZE);
  if (!scaling) return {};
  const View& bytes = schedule.known(source.inputs()[0]);
  if (!bytes || !bytes.is_laid_out_as(sums)) return {};
  found.residual = bytes;
  if (schedule.sole_reader(other)) found.nodes.push_back(source.index());
  found.pass(*add);
  return *scaling;
}

}  // namespace

kit::Epilogue find_epilogue(const Schedule& schedule, const kit::Epilogue& own,
                            const kit::Layout& sums, std::size_t channel_axis) {
  const auto takes_addend = [&](const View& view) {
    return !schedule.is_weight(view) || schedule.constant_passes(view, has_no_subnormal);
  };
  const auto takes_bias = [&](const View& view) {
    return view.is_contiguous_along(0) && takes_addend(view);
  };
  return with_activation(
      schedule, kit::with_addends(schedule, own, sums, channel_axis, takes_bias, takes_addend));
}

void find_quantized_epilogue(Schedule& schedule, kit::Epilogue& found, const kit::Layout& sums,
                             std::size_t channel_axis, Quantization& quantization) {
  // A bias of zeros, say, has become a number.
  if (const std::optional<NodeView> add = schedule.sole_reader(found.result);
      add && add->op() == BP_OP_ADD && add->output_type().shape == sums.shape &&
      schedule.number(found.other_input(*add))) {
    found.bias = schedule.real(BP_F32, schedule.number(found.other_input(*add))->real);
    found.pass(*add);
  }
  found = find_epilogue(schedule, found, sums, channel_axis);

  kit::Epilogue ahead = found;
  Quantization extended = quantization;
  if (!found.residual && kind_of(found.activation) <= Activation::Kind::clamp) {
    extended.rounded_to = absorb_conversion(schedule, ahead, BP_OP_QUANTIZE);
    if (extended.rounded_to.zero) {
      extended.widened_from = absorb_conversion(schedule, ahead, BP_OP_DEQUANTIZE);
      extended.first_clamp = for_kernels(std::exchange(ahead.activation, {}));
    }
  }
  // A round trip through bytes is worth taking only with something after it.
  if (const std::size_t before = ahead.nodes.size();
      !ahead.residual && !ahead.activation &&
      bool(extended.rounded_to.zero) == bool(extended.widened_from.zero)) {
    extended.residual = absorb_quantized_residual(schedule, ahead, sums);
    ahead = with_activation(schedule, ahead);
    if (ahead.nodes.size() > before) {
      found = std::move(ahead);
      quantization = extended;
    }
  }
  quantization.y = absorb_conversion(schedule, found, BP_OP_QUANTIZE);
}

Epilogue for_kernels(Schedule& schedule, const kit::Epilogue& epilogue) {
  return {epilogue.bias ? widened(schedule, epilogue.bias) : View(), epilogue.residual,
          for_kernels(epilogue.activation)};
}

bool try_interpolation(Schedule& schedule, NodeView gather) {
  const auto found = kit::match_interpolation(schedule, gather, max_interpolated_taps);
  if (!found) return false;
  schedule.define_fused(
      found->nodes, interpolate(schedule, schedule.operand(gather, 0), found->axis, found->taps));
  return true;
}

void Schedule::lower_chain(const kit::Chain& chain) {
  const auto is_graph_output = [&](const kit::Expr& value) {
    return value.is_result && is_output(value.tensor);
  };
  const Shape order = std::ranges::any_of(chain.values, is_graph_output)
                          ? row_major(chain.shape.size())
                          : order_of(chain);
  FusedElementwise fused(*this, chain.shape);
  std::vector<Expr> values;
  const auto compute = [&](const kit::Expr& value) {
    if (value.op == 0) return fused.load(view(value.tensor));
    std::vector<Expr> x;
    for (const std::size_t place : value.operands) x.push_back(values[place]);
    const bp_element element = graph().type(value.tensor).element;
    if (value.op == BP_OP_CAST) return fused.cast(x[0], element);
    if (kit::is_quantization(value.op)) return fused.apply_quantization(value.op, x[0], x[1], x[2]);
    const std::optional<kit::Number>& last = number(chain.values[value.operands.back()].tensor);
    const double power =
        value.op == BP_OP_POW && compute_element(element) == BP_F32 && last ? last->real : 0;
    if (power == 2) return x[0] * x[0];
    return power == 3 ? x[0] * x[0] * x[0] : fused.apply(value.op, x);
  };
  std::vector<std::pair<std::uint32_t, View>> stored;
  for (const kit::Expr& value : chain.values) {
    values.push_back(compute(value));
    if (!value.is_result) continue;
    bp_element element = graph().type(value.tensor).element;
    if (is_half(element) && !is_output(value.tensor)) element = BP_F32;
    stored.emplace_back(value.tensor, allocate_strided(value.tensor, element, order));
    fused.store(values.back(), stored.back().second);
  }
  fused.emit("elementwise");
  for (const auto& [tensor, result] : stored) define(tensor, result);
}

}  // namespace backplane::cpu
