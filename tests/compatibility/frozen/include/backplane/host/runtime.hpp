#pragma once

#include <backplane/host/runtime.h>

#include <backplane/host/device.hpp>
#include <chrono>
#include <string>
#include <vector>

namespace backplane {

/// See bp_runtime_options.
struct RuntimeOptions {
  std::vector<std::string> plugin_paths = {};
  std::vector<std::string> library_paths = {};
  std::uint32_t threads = 0;
  bool skip_trials = false;
  bool load_in_place = false;
  std::chrono::milliseconds trial_timeout = {};
  bp_log_callback log = nullptr;
  void* log_user = nullptr;
  bp_log_level log_level = 0;
};

/// See bp_device_options.
struct DeviceOptions {
  std::uint64_t memory_limit = 0;
  bool tune = false;
  std::string cache_directory = {};
  bool isolated = false;
  std::chrono::milliseconds deadline = {};
};

class Runtime : public Handle {
 public:
  using Handle::Handle;
  Runtime() : Runtime(RuntimeOptions{}) {}
  explicit Runtime(const RuntimeOptions& options) : Handle(create(options)) {}

  /// An empty request means BACKPLANE_DEVICE, else "auto".
  Device open(const std::string& request = {}, const DeviceOptions& options = {}) const {
    bp_device_options plain{};
    plain.size = sizeof plain;
    if (options.tune) plain.flags |= BP_DEVICE_TUNE;
    if (options.isolated) plain.flags |= BP_DEVICE_ISOLATED;
    plain.deadline_ms =
        static_cast<std::uint64_t>(std::max<std::int64_t>(options.deadline.count(), 0));
    plain.memory_limit = options.memory_limit;
    plain.cache_directory = or_null(options.cache_directory);
    return Device(detail::get<bp_device>(bp_device_open, handle(), or_null(request), &plain));
  }

  /// The usable devices, best first.
  std::vector<bp_device_info> devices(const std::string& request = "auto") const {
    std::vector<bp_device_info> found;
    for (std::uint32_t count = 8; count > found.size();) {
      found.resize(count);
      check(
          bp_device_list(handle(), or_null(request), found.data(), sizeof found[0], count, &count));
      if (count < found.size()) found.resize(count);
    }
    return found;
  }

  void rescan() const { check(bp_runtime_rescan(handle())); }
  void unload(const std::string& plugin) const {
    check(bp_runtime_unload(handle(), plugin.c_str()));
  }
  void shutdown() const { check(bp_runtime_shutdown(handle())); }

 private:
  static const char* or_null(const std::string& text) {
    return text.empty() ? nullptr : text.c_str();
  }

  static std::vector<const char*> pointers_to(const std::vector<std::string>& texts) {
    std::vector<const char*> pointers;
    pointers.reserve(texts.size());
    for (const std::string& text : texts) pointers.push_back(text.c_str());
    return pointers;
  }

  static bp_runtime create(const RuntimeOptions& options) {
    const std::vector<const char*> plugins = pointers_to(options.plugin_paths);
    const std::vector<const char*> libraries = pointers_to(options.library_paths);
    bp_runtime_options plain{};
    plain.size = sizeof plain;
    if (options.skip_trials) plain.flags |= BP_RUNTIME_SKIP_TRIALS;
    if (options.load_in_place) plain.flags |= BP_RUNTIME_LOAD_IN_PLACE;
    plain.plugin_paths = plugins.data();
    plain.plugin_path_count = detail::count_of(plugins);
    plain.library_paths = libraries.data();
    plain.library_path_count = detail::count_of(libraries);
    plain.threads = options.threads;
    plain.trial_timeout_ms = static_cast<std::uint32_t>(
        std::clamp<std::int64_t>(options.trial_timeout.count(), 0, UINT32_MAX));
    plain.log = options.log;
    plain.log_user = options.log_user;
    plain.log_level = options.log_level;
    return detail::get<bp_runtime>(bp_runtime_create, &plain);
  }
};

}  // namespace backplane
