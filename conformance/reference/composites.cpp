#include "conformance/reference/kernels.hpp"
#include "conformance/reference/lines.hpp"

namespace backplane::reference {
namespace {

Number logistic(const Number& x) {
  return approximately([](double v) { return 1 / (1 + std::exp(-v)); }, x, 1);
}

Number hyperbolic_tangent(const Number& x) { return approximately(std::tanh, x, 1); }

/// h r' + bias + x.
Line gate_sums(const Call& call, const Line& h, const Line& x) {
  Line sums;
  for (std::size_t gate = 0; gate < x.size(); ++gate) {
    Sum sum(h[0].format);
    for (std::size_t k = 0; k < h.size(); ++k) sum.add(h[k], call[1].numbers[gate * h.size() + k]);
    sum.add(call[2].numbers[gate]);
    sum.add(x[gate]);
    sums.push_back(sum.total());
  }
  return sums;
}

/// One step of one row. The state is h, and for an LSTM then c.
std::vector<Line> cell(const Call& call, const Line& x, std::vector<Line> state) {
  const std::int64_t kind = call.node.integer(BP_ATTR_CELL);
  Line& h = state[0];
  const std::size_t size = h.size();
  const Number zero = constant(x[0], 0), one = constant(x[0], 1);
  const Line gates = gate_sums(call, h, x);
  Line recalled;
  if (kind == BP_CELL_GRU) recalled = gate_sums(call, h, Line(x.size(), zero));
  if (kind == BP_CELL_GRU_RESET_FIRST) {
    Line reset = h;
    for (std::size_t i = 0; i < size; ++i) reset[i] = logistic(gates[size + i]) * h[i];
    recalled = gate_sums(call, reset, x);
  }
  for (std::size_t i = 0; i < size; ++i) {
    const auto open = [&](std::size_t gate) { return logistic(gates[gate * size + i]); };
    if (kind == BP_CELL_LSTM) {
      state[1][i] = open(2) * state[1][i] + open(0) * hyperbolic_tangent(gates[3 * size + i]);
      h[i] = open(1) * hyperbolic_tangent(state[1][i]);
    } else if (!recalled.empty()) {
      const std::size_t n = 2 * size + i;
      const Number sum = kind == BP_CELL_GRU ? x[n] + open(1) * recalled[n] : recalled[n];
      h[i] = (one - open(0)) * hyperbolic_tangent(sum) + open(0) * h[i];
    } else {
      h[i] = kind == BP_CELL_RELU ? maximum(gates[i], zero) : hyperbolic_tangent(gates[i]);
    }
  }
  return state;
}

/// Gives the new parameter and states. `in` has one element of each of the node's inputs.
Line step(NodeView node, const Line& in) {
  const Number &p = in[0], &g = in[1];
  const auto attribute = [&](bp_attr key) { return constant(p, node.real(key)); };
  const Number one = constant(p, 1), decay = attribute(BP_ATTR_WEIGHT_DECAY);

  if (node.op() == BP_OP_SGD_STEP) {
    const Number velocity = attribute(BP_ATTR_MOMENTUM) * in[2] + g + decay * p;
    return {p - in[3] * velocity, velocity};
  }
  const Number &rate = in[4], epsilon = attribute(BP_ATTR_EPSILON);
  if (node.op() == BP_OP_ADAMW_STEP) {
    const Number beta1 = attribute(BP_ATTR_BETA1), beta2 = attribute(BP_ATTR_BETA2);
    const Number m = beta1 * in[2] + (one - beta1) * g;
    const Number v = beta2 * in[3] + (one - beta2) * g * g;
    const Number mean = m / (one - power(beta1, in[5]));
    const Number deviation = square_root(v / (one - power(beta2, in[5])));
    return {p * (one - rate * decay) - rate * mean / (deviation + epsilon), m, v};
  }
  const Number rho = attribute(BP_ATTR_RHO), decayed = g + decay * p;
  const Number v = rho * in[2] + (one - rho) * decayed * decayed;
  const Number d = decayed * square_root(in[3] + epsilon) / square_root(v + epsilon);
  return {p - rate * d, v, rho * in[3] + (one - rho) * d * d};
}

}  // namespace

void softmax(const Call& call) {
  const std::size_t axis = call.axis();
  const bool logarithm = call.node.op() == BP_OP_LOG_SOFTMAX;
  for (const Shape& at : Indices(with(call[0].shape(), axis, 1))) {
    write_line(call.result(), at, axis, softmax_of(read_line(call[0], at, axis), logarithm));
  }
}

void norm(const Call& call) {
  const std::size_t axis = call[0].type.rank() - 1;
  for (const Shape& at : Indices(with(call[0].shape(), axis, 1))) {
    Line line = read_line(call[0], at, axis);
    if (call.node.op() == BP_OP_LAYER_NORM) {
      const Number mean = mean_of(line, false);
      for (Number& x : line) x = x - mean;
    }
    const Number epsilon = constant(line[0], call.node.real(BP_ATTR_EPSILON));
    const Number deviation = square_root(mean_of(line, true) + epsilon);
    for (std::size_t i = 0; i < line.size(); ++i) {
      line[i] = line[i] / deviation;
      if (call.inputs.size() > 1) line[i] = line[i] * call[1].numbers[i];
      if (call.inputs.size() > 2) line[i] = line[i] + call[2].numbers[i];
    }
    write_line(call.result(), at, axis, line);
  }
}

void attention(const Call& call) {
  const Tensor &q = call[0], &k = call[1], &v = call[2];
  const bp_op op = call.node.op();
  const bool is_cached = op == BP_OP_CACHED_ATTENTION;
  const std::size_t mask = is_cached ? 4 : 3, visible = mask + 1;
  const bool zero_hidden = is_cached ? call.node.flag(BP_ATTR_ZERO_HIDDEN) : op == BP_OP_ATTENTION;
  const bool zero_nan = op != BP_OP_ATTENTION && call.node.flag(BP_ATTR_ZERO_NAN);
  const Number scale = constant(q[0], call.node.real(BP_ATTR_SCALE));
  const std::int64_t depth = q.shape()[3], width = v.shape()[3];
  for (const Shape& at : Indices(with(q.shape(), 3, 1))) {
    std::int64_t seen = k.shape()[2];
    if (is_cached) seen = std::clamp<std::int64_t>(call[3][at[0]].whole, 0, seen);
    if (call.node.flag(BP_ATTR_CAUSAL)) {
      seen = std::min(seen, at[2] + 1 + (is_cached ? seen - q.shape()[2] : 0));
    }
    const Shape head{at[0], at[1] / (q.shape()[1] / k.shape()[1]), 0, 0};
    const Number *query = &q.at(at), *key = &k.at(head), *value = &v.at(head);

    Line scores;
    for (std::int64_t j = 0; j < seen; ++j) {
      Sum sum(q.format);
      for (std::int64_t d = 0; d < depth; ++d) sum.add(query[d], key[j * depth + d]);
      scores.push_back(sum.total() * scale);
      if (call.inputs.size() > visible && call[visible].at(with(at, 3, j)).whole == 0) {
        scores.back() = constant(scale, 0);
      }
      if (call.inputs.size() > mask) scores.back() = scores.back() + call[mask].at(with(at, 3, j));
    }
    const double largest = scores.empty() ? -infinity : largest_of(scores).value;
    if (largest == -infinity && (zero_hidden || (zero_nan && scores.empty()))) continue;
    if (scores.empty()) {
      write_line(call.result(), at, 3, Line(static_cast<std::size_t>(width), constant(scale, NAN)));
      continue;
    }

    const Line weights = zero_nan && !std::isfinite(largest)
                             ? Line(scores.size(), constant(scale, 0))
                             : softmax_of(scores, false);
    for (std::int64_t e = 0; e < width; ++e) {
      Sum sum(q.format);
      std::int64_t j = 0;
      for (const Number& weight : weights) sum.add(weight, value[j++ * width + e]);
      call.result().at(with(at, 3, e)) = sum.total();
    }
  }
}

void cache_update(const Call& call) {
  Tensor& y = call.result();
  y.numbers = call[0].numbers;
  for (const Shape& at : Indices(call[1].shape())) {
    const std::int64_t place = call[2][at[0]].whole + at[2];
    if (place >= 0 && place < y.shape()[2])
      y.at(with(at, 2, place)) = convert(call[1].at(at), y.format);
  }
}

void rotary(const Call& call) {
  const Tensor& x = call[0];
  const std::int64_t half = x.shape()[3] / 2;
  for (const Shape& at : Indices(x.shape())) {
    const Number straight = x.at(at) * call[1].at(at);
    const Number turned = x.at(with(at, 3, (at[3] + half) % (2 * half))) * call[2].at(at);
    call.result().at(at) = at[3] < half ? straight - turned : straight + turned;
  }
}

void recurrent(const Call& call) {
  Tensor &y = call.outputs[0], &last = call.outputs[1];
  const std::int64_t steps = y.shape()[0];
  for (std::int64_t row = 0; row < y.shape()[1]; ++row) {
    std::vector<Line> state;
    for (std::int64_t i = 0; i < last.shape()[0]; ++i) {
      state.push_back(read_line(call[3], {i, row, 0}, 2));
    }
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t t = call.node.flag(BP_ATTR_REVERSE) ? steps - 1 - i : i;
      if (call.inputs.size() > 4 && t >= call[4][row].whole) continue;
      state = cell(call, read_line(call[0], {t, row, 0}, 2), state);
      write_line(y, {t, row, 0}, 2, state[0]);
    }
    std::int64_t i = 0;
    for (const Line& part : state) write_line(last, {i++, row, 0}, 2, part);
  }
}

void optimizer_step(const Call& call) {
  const Format* wide = format_of(call[0].type.element == BP_F64 ? BP_F64 : BP_F32);
  for (const Shape& at : Indices(call[0].shape())) {
    Line in;
    for (const Tensor* input : call.inputs) in.push_back(convert(input->at(at), wide));
    const Line out = step(call.node, in);
    for (std::size_t i = 0; i < out.size(); ++i) {
      call.outputs[i].at(at) = convert(out[i], call.outputs[i].format);
    }
  }
}

}  // namespace backplane::reference
