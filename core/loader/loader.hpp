#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "loader/plugin.hpp"

namespace backplane::core {

class Scan;
class Services;
struct Launch;

/// What the host asked for. The loader applies the environment and the defaults to what is unset.
struct LoaderOptions {
  std::vector<std::string> plugin_paths;
  std::vector<std::string> library_paths;
  bool skip_trials = false;
  bool load_in_place = false;
  std::chrono::milliseconds trial_timeout{};
  std::string helper = {};  ///< By default, the program beside the core library.
  bool no_trial_cache = false;
  bool afresh = false;  ///< Passes are kept for other processes, but theirs do not count here.
};

/// One device of a plugin that passed vetting.
struct UsableDevice {
  std::string plugin;
  std::string family;
  std::uint32_t index = 0;
  bp_device_description description{};
};

/// Takes plugin files through discover, read, probe, judge, trial and load, lazily. Any thread may
/// call it. A request is "auto", a family or a plugin's name, with an optional ":index"; an empty
/// one means BACKPLANE_DEVICE, else "auto".
class Loader {
 public:
  /// Opens one device, or throws, which moves the loader on to the next.
  using Opener = std::function<void(const std::shared_ptr<Plugin>&, const UsableDevice&)>;
  /// Stands in for the load step, to start a vetted plugin in another process (see load.hpp). It is
  /// called for each device that is offered, and the loader does not keep its result.
  using Starter = std::function<std::shared_ptr<Plugin>(const Launch&)>;

  Loader(LoaderOptions options, std::shared_ptr<Services> services);
  /// Calls unload_all.
  ~Loader();

  /// The devices that match, best first.
  std::vector<UsableDevice> list(std::string_view request);

  /// Offers the devices that match to `opener`, best first, until it takes one. Gives the reasons
  /// for which the better ones were passed over. Throws BP_NO_DEVICE, with every reason, if none.
  std::string open(std::string_view request, const Opener& opener, const Starter& starter = {});

  /// What is known of the plugin paths, which are read if they have not been.
  std::shared_ptr<Scan> scan();
  void rescan();

  /// Stops and unloads the plugin of that name. False, with nothing done, if anything else holds
  /// it.
  bool unload(std::string_view name);

  /// Lets go of every loaded plugin, the newest first.
  void unload_all() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace backplane::core
