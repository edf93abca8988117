#pragma once

#include "probe/machine.hpp"

namespace backplane::core {

/// Initializes the driver in this process for good, after which a forked child cannot use it.
Driver probe_driver(const std::string& path);

}  // namespace backplane::core
