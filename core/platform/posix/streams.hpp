// The sockets between a host, a supervisor and a worker.
#pragma once

#include "platform/channel.hpp"

namespace backplane::core {

/// The numbers under which the helper program finds its channel, and its supervisor's.
inline constexpr int channel_descriptor = 3;
inline constexpr int lifeline_descriptor = 4;

std::pair<Descriptor, Descriptor> socket_pair();

/// Adopts a descriptor, and has it closed when a program is started.
Descriptor kept_from_programs(int descriptor) noexcept;

/// Whether `descriptor` became readable or was closed before the deadline and before `alarm`.
bool await_input(int descriptor, Deadline deadline, int alarm = -1) noexcept;

}  // namespace backplane::core
