// The numbers along one axis of a tensor.
#pragma once

#include "conformance/reference/tensor.hpp"

namespace backplane::reference {

using Line = std::vector<Number>;

inline Line read_line(const Tensor& x, const Shape& at, std::size_t axis) {
  Line line;
  for (std::int64_t i = 0; i < x.shape()[axis]; ++i) line.push_back(x.at(with(at, axis, i)));
  return line;
}

inline void write_line(Tensor& y, const Shape& at, std::size_t axis, const Line& line) {
  std::int64_t i = 0;
  for (const Number& number : line) y.at(with(at, axis, i++)) = number;
}

inline Number largest_of(const Line& line) {
  Number largest = line[0];
  for (const Number& x : line) largest = maximum(largest, x);
  return largest;
}

inline Line softmax_of(Line line, bool logarithm) {
  // Any shift gives the same result, so the error of this one does not count.
  const Number shift = Number::real(line[0].format, largest_of(line).value);
  Sum sum(shift.format);
  for (Number& x : line) {
    x = x - shift;
    sum.add(exponential(x));
  }
  const Number total = sum.total();
  for (Number& x : line) {
    x = logarithm ? x - approximately(std::log, total) : exponential(x) / total;
  }
  return line;
}

inline Number mean_of(const Line& line, bool of_squares) {
  Sum sum(line[0].format);
  for (const Number& x : line) sum.add(of_squares ? x * x : x);
  return sum.total() / Number::real(line[0].format, static_cast<double>(line.size()));
}

inline Number dot(const Line& a, const Line& b) {
  Sum sum(a[0].format);
  for (std::size_t i = 0; i < a.size(); ++i) sum.add(a[i], b[i]);
  return sum.total();
}

}  // namespace backplane::reference
