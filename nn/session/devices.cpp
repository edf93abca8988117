#include "session/devices.hpp"

#include <backplane/host/runtime.hpp>

namespace backplane::nn {
namespace {

std::vector<bp_device_info> other_cpus(const Runtime& runtime, std::string_view plugin) try {
  std::vector<bp_device_info> found = runtime.devices("cpu");
  std::erase_if(found, [&](const bp_device_info& info) { return info.plugin == plugin; });
  std::ranges::reverse(found);
  return found;
} catch (const Error& error) {
  if (error.status() != BP_NO_DEVICE) throw;
  return {};
}

}  // namespace

const OpenDevice* Devices::at(std::size_t position) {
  if (position == 0) return &primary_;
  const std::lock_guard lock(mutex_);
  while (fallbacks_.size() < position) {
    const Runtime runtime(detail::get<bp_runtime>(bp_get_runtime, primary_.device.handle()));
    if (!candidates_) candidates_ = other_cpus(runtime, primary_.info.plugin);
    if (candidates_->empty()) return nullptr;
    try {
      OpenDevice opened(runtime.open(candidates_->back().id));
      if (opened.has_host_memory()) fallbacks_.push_back(std::move(opened));
    } catch (const Error& error) {
      if (error.status() != BP_NO_DEVICE) throw;
      bp_runtime_log(runtime.handle(), BP_LOG_WARNING, error.what());
    }
    candidates_->pop_back();
  }
  return &fallbacks_[position - 1];
}

void Devices::trim() {
  primary_.device.trim();
  const std::lock_guard lock(mutex_);
  for (const OpenDevice& fallback : fallbacks_) fallback.device.trim();
}

}  // namespace backplane::nn
