#pragma once

#include <cstdint>

namespace backplane::core {

/// A number that is different in a forked child. Unlike getpid, it costs no system call.
std::uint32_t fork_generation();

}  // namespace backplane::core
