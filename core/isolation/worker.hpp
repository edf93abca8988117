#pragma once

#include "platform/channel.hpp"

namespace backplane::core::isolation {

/// The other side of start_worker: loads the plugin, and answers the host's calls until the process
/// is killed.
[[noreturn]] void serve_host(Channel& channel);

}  // namespace backplane::core::isolation
