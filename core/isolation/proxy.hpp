// Runs a plugin in a worker process, behind a proxy that speaks the plugin ABI. This header and
// worker.hpp are all that the rest of the core knows of isolation.
#pragma once

#include <cstdint>
#include <memory>

#include "loader/load.hpp"

namespace backplane::core::isolation {

/// The mode in which the helper program calls serve_host.
constexpr const char* worker_mode = "serve";

/// Starts a worker, and gives a plugin that stands for the one inside it. It opens one device, and
/// closing that ends the worker. A deadline of zero is none.
std::shared_ptr<Plugin> start_worker(const Launch& launch, std::shared_ptr<Services> services,
                                     std::uint64_t deadline_ms);

}  // namespace backplane::core::isolation
