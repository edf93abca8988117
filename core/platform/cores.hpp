#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace backplane::core {

/// How many threads can run at once, given the affinity mask and any CPU quota. At least 1.
std::uint32_t usable_cores();

/// The tightest CPU quota, in whole cores, on the control groups that `membership` lists (in the
/// form of /proc/self/cgroup) and on their ancestors, all mounted under `root`.
std::optional<std::uint32_t> quota_cores(const std::string& membership, const std::string& root);

}  // namespace backplane::core
