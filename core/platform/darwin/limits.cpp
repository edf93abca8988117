// macOS has neither an affinity mask nor quotas.
#include "platform/limits.hpp"

#include <algorithm>
#include <thread>

namespace backplane::core {

std::uint32_t usable_cores() { return std::max(std::thread::hardware_concurrency(), 1U); }

std::optional<std::uint64_t> process_memory_limit() { return std::nullopt; }

}  // namespace backplane::core
