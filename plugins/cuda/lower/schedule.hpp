#pragma once

#include "lower/program.hpp"

namespace backplane::cuda {

/// Gives each scratch storage its offset, and the program its scratch size.
void place_scratch(Program& program);

/// For each step, the fewest earlier steps that it must wait for. Others may run beside it.
std::vector<std::vector<std::uint32_t>> predecessors(const Program& program);

}  // namespace backplane::cuda
