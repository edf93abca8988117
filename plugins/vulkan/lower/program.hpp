// What a graph is lowered to: a list of dispatches, and the memory that they use.
#pragma once

#include <backplane/kit/plan/program.hpp>

#include "kernels/dispatch.hpp"

namespace backplane::vulkan {

using kit::Storage;

/// A constant storage's `owner` is a Place, if a step touches it.
struct Place {
  std::uint64_t address;
};

struct Program : kit::Program {
  std::vector<Dispatch> dispatches;  ///< One for each step.
};

}  // namespace backplane::vulkan
