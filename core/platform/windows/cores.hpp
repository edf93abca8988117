// How processor groups, the affinity mask and a job's limits bear on threads.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

namespace backplane::core {

struct Cores {
  static Cores of_this_process();

  bool is_confined() const { return process_mask != system_mask; }

  std::uint32_t usable() const {
    const std::uint32_t all = std::accumulate(groups.begin(), groups.end(), 0U);
    const std::uint32_t allowed = is_confined() ? std::popcount(process_mask) : all;
    const std::uint32_t quota = (all * rate + whole_rate - 1) / whole_rate;
    return std::max(std::min(allowed, quota), 1U);
  }

  /// The group for the process's nth thread. Before Windows 11, a thread stays in its process's
  /// group of at most 64 processors unless it is moved. Nothing if it should stay.
  std::optional<std::uint16_t> group_for(std::uint32_t thread) const {
    if (groups.size() < 2 || is_confined()) return std::nullopt;
    thread %= std::accumulate(groups.begin(), groups.end(), 0U);
    for (std::size_t group = home;; group = (group + 1) % groups.size()) {
      if (thread < groups[group]) return static_cast<std::uint16_t>(group);
      thread -= groups[group];
    }
  }

  static constexpr std::uint32_t whole_rate = 10000;

  std::vector<std::uint32_t> groups;  ///< The number of processors in each.
  std::uint16_t home = 0;             ///< The calling thread's group.
  std::uint64_t process_mask = 0;
  std::uint64_t system_mask = 0;
  std::uint32_t rate = whole_rate;  ///< The job's share of the whole machine.
};

}  // namespace backplane::core
