#include <numbers>

#include "conformance/reference/kernels.hpp"
#include "conformance/reference/lines.hpp"

namespace backplane::reference {
namespace {

/// The indices of all elements at one place of an axis.
std::vector<Shape> across(const Shape& shape, std::size_t axis, std::int64_t place) {
  std::vector<Shape> indices;
  for (const Shape& at : Indices(with(shape, axis, 1))) indices.push_back(with(at, axis, place));
  return indices;
}

Line read_all(const Tensor& x, const std::vector<Shape>& indices) {
  Line line;
  for (const Shape& at : indices) line.push_back(x.at(at));
  return line;
}

Number sum_of(const Line& line) {
  Sum sum(line[0].format);
  for (const Number& x : line) sum.add(x);
  return sum.total();
}

Number deviation_from(const Call& call, const Number& variance) {
  return square_root(variance + constant(variance, call.node.real(BP_ATTR_EPSILON)));
}

/// dy less its projections on the normalized values and, with `centres`, on the constant ones.
Line residue(const Line& dy, const Line& normal, bool centres) {
  const Number slope = dot(dy, normal) / constant(dy[0], static_cast<double>(dy.size()));
  const Number level = centres ? mean_of(dy, false) : constant(dy[0], 0);
  Line rest;
  for (std::size_t i = 0; i < dy.size(); ++i) rest.push_back(dy[i] - level - normal[i] * slope);
  return rest;
}

/// The weights of one query, with zeros for the keys that it does not see.
Line attention_weights(const Call& call, const Shape& at, const Number& scale) {
  const std::int64_t keys = call[1].shape()[2];
  const Line query = read_line(call[0], at, 3);
  Line scores;
  for (std::int64_t j = 0; j < keys && (j <= at[2] || !call.node.flag(BP_ATTR_CAUSAL)); ++j) {
    scores.push_back(dot(query, read_line(call[1], with(at, 2, j), 3)) * scale);
    if (call.inputs.size() > 5) scores.back() = scores.back() + call[5].at(with(at, 3, j));
  }
  Line weights = largest_of(scores).value == -infinity ? Line() : softmax_of(scores, false);
  weights.resize(static_cast<std::size_t>(keys), constant(scale, 0));
  return weights;
}

/// y = a b over the last two axes, where a is read along `axis`.
void multiply(const Tensor& a, std::size_t axis, const Tensor& b, Tensor& y) {
  for (const Shape& at : Indices(y.shape()))
    y.at(at) = dot(read_line(a, with(at, 3, at[2]), axis), read_line(b, at, 2));
}

}  // namespace

void batch_norm(const Call& call) {
  for (std::int64_t channel = 0; channel < call[1].count(); ++channel) {
    const std::vector<Shape> indices = across(call[0].shape(), 1, channel);
    Line line = read_all(call[0], indices);
    const Number mean = call.outputs[1][channel] = mean_of(line, false);
    for (Number& x : line) x = x - mean;
    const Number deviation = deviation_from(call, call.outputs[2][channel] = mean_of(line, true));
    for (std::size_t i = 0; i < line.size(); ++i)
      call.result().at(indices[i]) = line[i] / deviation * call[1][channel] + call[2][channel];
  }
}

void batch_norm_gradient(const Call& call) {
  for (std::int64_t channel = 0; channel < call[2].count(); ++channel) {
    const std::vector<Shape> indices = across(call[0].shape(), 1, channel);
    const Number deviation = deviation_from(call, call[4][channel]);
    Line normal = read_all(call[0], indices);
    for (Number& x : normal) x = (x - call[3][channel]) / deviation;
    const Line dy = read_all(call[1], indices), rest = residue(dy, normal, true);
    for (std::size_t i = 0; i < rest.size(); ++i)
      call.result().at(indices[i]) = rest[i] / deviation * call[2][channel];
    call.outputs[1][channel] = dot(dy, normal);
    call.outputs[2][channel] = sum_of(dy);
  }
}

void norm_gradient(const Call& call) {
  const bool centres = call.node.op() == BP_OP_LAYER_NORM_GRAD;
  const std::size_t axis = call[0].type.rank() - 1;
  Tensor normals = call[0];
  for (const Shape& at : Indices(with(call[0].shape(), axis, 1))) {
    Line normal = read_line(call[0], at, axis), scaled = read_line(call[1], at, axis);
    const Number mean = centres ? mean_of(normal, false) : constant(normal[0], 0);
    for (Number& x : normal) x = x - mean;
    const Number deviation = deviation_from(call, mean_of(normal, true));
    for (std::size_t i = 0; i < normal.size(); ++i) {
      normal[i] = normal[i] / deviation;
      scaled[i] = scaled[i] * call[2].numbers[i];
    }
    Line dx = residue(scaled, normal, centres);
    for (Number& x : dx) x = x / deviation;
    write_line(call.result(), at, axis, dx);
    write_line(normals, at, axis, normal);
  }
  for (std::int64_t channel = 0; channel < call[2].count(); ++channel) {
    const std::vector<Shape> indices = across(call[0].shape(), axis, channel);
    const Line dy = read_all(call[1], indices);
    call.outputs[1][channel] = dot(dy, read_all(normals, indices));
    if (centres) call.outputs[2][channel] = sum_of(dy);
  }
}

void gelu_gradient(const Call& call) {
  const auto slope = [](double x) {
    using std::numbers::sqrt2;
    return std::erfc(-x / sqrt2) / 2 + x * std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / sqrt2;
  };
  for (std::int64_t i = 0; i < call[0].count(); ++i)
    call.result()[i] = call[1][i] * approximately(slope, call[0][i], 1);
}

void attention_gradient(const Call& call) {
  const Tensor &q = call[0], &k = call[1], &dy = call[4];
  const Number scale = constant(q[0], call.node.real(BP_ATTR_SCALE));
  const Shape scores = with(q.shape(), 3, k.shape()[2]);
  Tensor weights({q.type.element, scores}), dscores = weights;
  for (const Shape& at : Indices(with(scores, 3, 1))) {
    write_line(weights, at, 3, attention_weights(call, at, scale));
    const Line own = read_line(dy, at, 3);
    const Number level = dot(own, read_line(call[3], at, 3));
    for (std::int64_t j = 0; j < scores[3]; ++j) {
      const Number dweight = dot(own, read_line(call[2], with(at, 2, j), 3));
      dscores.at(with(at, 3, j)) = weights.at(with(at, 3, j)) * (dweight - level) * scale;
    }
  }
  multiply(dscores, 3, k, call.outputs[0]);
  multiply(dscores, 2, q, call.outputs[1]);
  multiply(weights, 2, dy, call.outputs[2]);
}

}  // namespace backplane::reference
