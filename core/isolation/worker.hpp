#pragma once

#include <functional>
#include <memory>

#include "loader/plugin.hpp"
#include "platform/channel.hpp"

namespace backplane::core {
class Services;
}

namespace backplane::core::isolation {

/// Loads and starts the plugin that a Launch describes, or throws.
using PluginLoader = std::function<std::shared_ptr<Plugin>(const Message& order, Descriptor image,
                                                           std::shared_ptr<Services>)>;

/// The other side of start_worker: answers the host's calls until the process is killed.
[[noreturn]] void serve_host(Channel& channel, const PluginLoader& load);

}  // namespace backplane::core::isolation
