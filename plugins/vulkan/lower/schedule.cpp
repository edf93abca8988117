#include "lower/schedule.hpp"

#include <backplane/kit/plan/hazards.hpp>

namespace backplane::vulkan {

std::vector<std::uint32_t> waves_of(const Program& program) {
  std::vector<std::uint32_t> waves;
  for (const std::vector<std::uint32_t>& earlier : kit::predecessors(program)) {
    std::uint32_t wave = 0;
    for (const std::uint32_t step : earlier) wave = std::max(wave, waves[step] + 1);
    waves.push_back(wave);
  }
  return waves;
}

std::vector<Submission> schedule(const Capabilities& gpu, Span<const Dispatch> dispatches,
                                 Span<const std::uint32_t> waves) {
  std::vector<std::pair<std::uint32_t, std::uint32_t>> order;
  for (std::uint32_t step = 0; step < dispatches.size(); ++step)
    order.emplace_back(waves[step], step);
  std::ranges::sort(order);

  std::vector<Submission> submissions(1);
  double work = 0;
  std::uint32_t current = 0;
  for (const auto& [wave, step] : order) {
    const Dispatch& dispatch = dispatches[step];
    const auto cuts = static_cast<std::int64_t>(std::min(dispatch.work / gpu.max_work, 1e9)) + 1;
    const std::int64_t size = std::min(divide_up(dispatch.groups, cuts), gpu.max_groups);
    for (std::int64_t first = 0; first < dispatch.groups; first += size) {
      const std::int64_t groups = std::min(size, dispatch.groups - first);
      const double own =
          dispatch.work * static_cast<double>(groups) / static_cast<double>(dispatch.groups);
      if (work > 0 && work + own > gpu.max_work) {
        submissions.emplace_back();
        work = 0;
      }
      submissions.back().push_back({step, first, groups, wave != current});
      work += own;
      current = wave;
    }
  }
  return submissions;
}

}  // namespace backplane::vulkan
