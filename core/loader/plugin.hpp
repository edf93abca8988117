#pragma once

#include <backplane/abi/extensions.h>

#include <string>

namespace backplane::core {

/// A plugin's optional tables, each null unless it is offered and complete.
struct Extensions {
  const bp_host_memory_extension* host_memory = nullptr;
  const bp_device_memory_extension* device_memory = nullptr;
  const bp_streams_extension* streams = nullptr;
  const bp_events_extension* events = nullptr;
  const bp_memory_control_extension* memory_control = nullptr;
  const bp_cancel_extension* cancel = nullptr;
  const bp_profile_extension* profile = nullptr;
};

/// A started plugin, as the runtime sees it. Dropping the last reference stops and unloads it.
struct Plugin {
  std::string name;
  std::string family;
  const bp_plugin_table* table = nullptr;  ///< Checked: no function is null.
  bp_plugin* instance = nullptr;
  Extensions extensions;
};

}  // namespace backplane::core
