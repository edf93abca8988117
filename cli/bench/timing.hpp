#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

namespace backplane::cli {

template <class Work>
double milliseconds_for(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The times in milliseconds of calls that together take `seconds`, and of `least` calls at least.
template <class Work>
std::vector<double> time_calls(Work&& work, double seconds, std::size_t least) {
  std::vector<double> times;
  for (double total = 0; times.size() < least || total < 1000 * seconds; total += times.back()) {
    times.push_back(milliseconds_for(work));
  }
  return times;
}

/// The least of the values that `share` of them do not exceed.
inline double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double rank = std::ceil(share * static_cast<double>(values.size()));
  return values[static_cast<std::size_t>(std::max(rank, 1.0)) - 1];
}

}  // namespace backplane::cli
