// Puts a program's dispatches in order, with few barriers, and cuts them into submissions.
#pragma once

#include "kernels/capabilities.hpp"
#include "lower/program.hpp"

namespace backplane::vulkan {

/// Some of one step's workgroups.
struct Piece {
  std::uint32_t step;
  std::int64_t first_group, groups;
  bool waits;  ///< Whether a barrier comes before it.
};

/// A desktop resets a GPU that stays in one submission for about two seconds.
using Submission = std::vector<Piece>;

/// For each step, how many barriers must come before it. The steps of one wave run side by side.
std::vector<std::uint32_t> waves_of(const Program& program);

std::vector<Submission> schedule(const Capabilities& gpu, Span<const Dispatch> dispatches,
                                 Span<const std::uint32_t> waves);

}  // namespace backplane::vulkan
