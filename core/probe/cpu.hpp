#pragma once

#include "probe/machine.hpp"

namespace backplane::core {

/// All but the CUDA stack. It runs in the host, since an emulated host's children run natively.
Machine probe_cpu_and_system();

}  // namespace backplane::core
