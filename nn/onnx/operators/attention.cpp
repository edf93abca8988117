#include <cmath>

#include "onnx/operators/common.hpp"

namespace backplane::nn {
namespace {

namespace input {
enum { query, key, value, mask, past_key, past_value, key_counts };
}
namespace output {
enum { result, present_key, present_value, scores };
}

/// As [batch, heads, tokens, width].
Value split_heads(const Site& site, std::size_t position, const char* attribute) {
  const Value x = site.input(position);
  const Shape shape = x.shape();
  if (shape.size() == 4) return x;
  require(shape.size() == 3, "its input ", position, " must have 3 or 4 axes");
  const std::int64_t heads = bounded(site.integer(attribute), 1, attribute);
  return transpose(reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), {0, 2, 1, 3});
}

Value after_past(const Site& site, std::size_t past, Value x) {
  return site.has_input(past) ? concatenate({site.input(past), x}, 2) : x;
}

/// Gives each query head the key or value head of its group.
Value repeat_heads(Value x, std::int64_t heads) {
  const Shape shape = x.shape();
  if (shape[1] == heads) return x;
  require(shape[1] > 0 && heads % shape[1] == 0, heads, " query heads cannot share ", shape[1]);
  const Value grouped = reshape(x, {shape[0], shape[1], 1, shape[2], shape[3]});
  return reshape(broadcast(grouped, {shape[0], shape[1], heads / shape[1], shape[2], shape[3]}),
                 {shape[0], heads, shape[2], shape[3]});
}

/// The sum of all that is added to the scores, with four axes; no value if there is nothing.
Value score_bias(const Site& site, Value q, std::int64_t keys, bool add_causal) {
  Value bias;
  const auto additive = [&](Value mask) {
    return mask.element() == BP_BOOL ? where(mask, scalar_like(q, 0), scalar_like(q, -infinity))
                                     : cast(mask, q.element());
  };
  const auto add = [&](Value mask) {
    const Value term = with_rank(additive(mask), 4);
    bias = bias ? bias + term : term;
  };
  if (site.has_input(input::mask)) {
    add(site.input(input::mask));
    // From opset 24, a short mask hides the keys past its end.
    Shape shape = bias.shape();
    if (site.opset() >= 24 && shape[3] < keys) {
      shape[3] = keys;
      bias = padded(bias, {0, 0, 0, 0}, shape, scalar_like(q, -infinity));
    }
  }
  if (add_causal) {
    const std::int64_t past =
        site.has_input(input::past_key) ? site.input(input::past_key).shape()[2] : 0;
    add(less_equal(iota(site, keys),
                   along(iota(site, q.shape()[2]), 0, 2) + integer_scalar(site, past)));
  }
  if (site.has_input(input::key_counts)) {
    add(less_than(iota(site, keys), along(site.input(input::key_counts), 0, 4)));
  }
  return bias;
}

/// For a node that caps its scores, or shows them.
Value spelled_out(const Site& site, Value q, Value k, Value v, double scale) {
  const std::int64_t shown = site.integer("qk_matmul_output_mode", 0);
  const auto stage = [&](std::int64_t number, Value scores) {
    if (number == shown) site.set_output(output::scores, cast(scores, q.element()));
    return scores;
  };
  Value scores = stage(0, matmul(widened(q), widened(k), false, true) * scale);
  const Value bias = score_bias(site, q, k.shape()[2], site.flag("is_causal"));
  scores = stage(1, bias ? scores + widened(bias) : scores);
  const double cap = site.real("softcap", 0);
  scores = stage(2, cap > 0 ? tanh(scores / cap) * cap : scores);
  return cast(matmul(stage(3, softmax(scores)), cast(v, scores.element())), q.element());
}

Value composite(const Site& site, Value q, Value k, Value v, double scale) {
  // The composite's own causal rule knows of no past.
  const bool causal = site.flag("is_causal");
  const bool has_past = site.has_input(input::past_key);
  std::vector<Value> inputs{q, k, cast(v, q.element())};
  if (const Value bias = score_bias(site, q, k.shape()[2], causal && has_past))
    inputs.push_back(bias);
  return node(BP_OP_ATTENTION, inputs,
              {{BP_ATTR_SCALE, scale}, {BP_ATTR_CAUSAL, causal && !has_past}});
}

Value lower_attention(const Site& site) {
  const Value q = split_heads(site, input::query, "q_num_heads");
  const Value k = after_past(site, input::past_key, split_heads(site, input::key, "kv_num_heads"));
  const Value v =
      after_past(site, input::past_value, split_heads(site, input::value, "kv_num_heads"));
  site.set_output(output::present_key, k);
  site.set_output(output::present_value, v);

  const Shape shape = q.shape();
  const double scale = site.real("scale", 1 / std::sqrt(static_cast<double>(shape[3])));
  const bool is_plain = !site.wants_output(output::scores) && !(site.real("softcap", 0) > 0);
  const Value y = (is_plain ? composite : spelled_out)(site, q, repeat_heads(k, shape[1]),
                                                       repeat_heads(v, shape[1]), scale);
  if (site.input(input::query).shape().size() == 4) return y;
  return reshape(transpose(y, {0, 2, 1, 3}), {shape[0], shape[2], shape[1] * v.shape()[3]});
}

constexpr Operator attention_table[] = {{"Attention", lower_attention, 23}};

}  // namespace

Operators attention_operators() { return {attention_table, std::size(attention_table)}; }

}  // namespace backplane::nn
