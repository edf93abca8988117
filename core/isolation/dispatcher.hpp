#pragma once

#include <memory>

#include "isolation/protocol.hpp"
#include "loader/load.hpp"

namespace backplane::core::isolation {

/// In the worker: makes the plugin call that a request stands for.
class Dispatcher {
 public:
  explicit Dispatcher(std::shared_ptr<LoadedPlugin> plugin) : plugin_(std::move(plugin)) {}

  /// Offer bits.
  std::uint64_t offers() const;

  bp_status call(const Request& request, std::uint64_t& result, bp_error* error);

 private:
  bp_status open_device(const bp_device_config* config, std::uint64_t& traits, bp_error* error);

  std::shared_ptr<LoadedPlugin> plugin_;
  bp_plugin_device* device_ = nullptr;
};

}  // namespace backplane::core::isolation
