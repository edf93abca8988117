#include "platform/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace backplane::core {
namespace {

std::string contents(const std::string& path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

/// Parses "QUOTA PERIOD". No quota is spelled "max" or "-1".
std::optional<std::uint32_t> cores_of(const std::string& limit) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  std::istringstream(limit) >> quota >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Rounding up would have every thread throttled in each period.
  return static_cast<std::uint32_t>(std::clamp<std::int64_t>(quota / period, 1, UINT32_MAX));
}

}  // namespace

std::optional<std::uint32_t> quota_cores(const std::string& membership, const std::string& root) {
  std::optional<std::uint32_t> tightest;
  std::istringstream lines(membership);
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    for (group += '/'; !group.empty();) {
      group.erase(group.rfind('/') == std::string::npos ? 0 : group.rfind('/'));
      const std::string directory = root + (unified ? "" : "/cpu") + group;
      const auto cores = cores_of(unified ? contents(directory + "/cpu.max")
                                          : contents(directory + "/cpu.cfs_quota_us") + " " +
                                                contents(directory + "/cpu.cfs_period_us"));
      if (cores && (!tightest || *cores < *tightest)) tightest = cores;
    }
  }
  return tightest;
}

std::uint32_t usable_cores() {
  cpu_set_t mask[8];  // Room for 8,192 CPUs, the kernel's own limit.
  const int allowed =
      sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask) : 1;
  return std::min(
      static_cast<std::uint32_t>(allowed),
      quota_cores(contents("/proc/self/cgroup"), "/sys/fs/cgroup").value_or(UINT32_MAX));
}

}  // namespace backplane::core
