#pragma once

#include "session/executable.hpp"

namespace backplane::nn {

/// Places a simplified program on the lane's devices, and prepares its plans.
Executable compile(Program program, Lane& lane, bool fallback);

}  // namespace backplane::nn
