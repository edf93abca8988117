#include "session/devices.hpp"

#include <backplane/host/runtime.hpp>

namespace backplane::nn {

const OpenDevice* Devices::at(std::size_t position) {
  if (position == 0) return &primary_;
  const std::lock_guard lock(mutex_);
  while (fallbacks_.size() < position) {
    if (!open_next()) return nullptr;
  }
  return &fallbacks_[position - 1];
}

/// A device that fails to open is tried again next time, since the cause may pass.
bool Devices::open_next() {
  const Runtime runtime(detail::get<bp_runtime>(bp_get_runtime, primary_.device.handle()));
  std::string failure;
  for (const bp_device_info& candidate : runtime.devices("cpu")) {
    const auto is_same_plugin = [&](const OpenDevice& open) {
      return std::string_view(open.info.plugin) == candidate.plugin;
    };
    if (is_same_plugin(primary_) || std::ranges::any_of(fallbacks_, is_same_plugin)) continue;
    try {
      OpenDevice opened(runtime.open(candidate.id));
      if (!opened.has_host_memory()) continue;
      fallbacks_.push_back(std::move(opened));
      return true;
    } catch (const Error& error) {
      if (error.status() != BP_NO_DEVICE) throw;
      failure = error.what();
    }
  }
  if (!failure.empty()) fail(BP_NO_DEVICE, "cannot open a CPU to fall back to: ", failure);
  return false;
}

void Devices::trim() {
  primary_.device.trim();
  const std::lock_guard lock(mutex_);
  for (const OpenDevice& fallback : fallbacks_) fallback.device.trim();
}

}  // namespace backplane::nn
