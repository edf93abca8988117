#include "loader/loader.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "loader/discover.hpp"
#include "loader/selection.hpp"
#include "platform/library.hpp"
#include "platform/system.hpp"
#include "runtime/services.hpp"

namespace backplane::core {
namespace {

bool environment_switch(const char* name) {
  const std::string value = environment(name);
  if (value.empty() || value == "0") return false;
  if (value != "1") fail(BP_INVALID_ARGUMENT, name, " is '", value, "'; set it to 0 or 1");
  return true;
}

LoaderOptions with_defaults(LoaderOptions options) {
  options.plugin_paths = choose_plugin_paths(options.plugin_paths);
  for (std::string& path : options.library_paths) {
    if (path.empty()) fail(BP_INVALID_ARGUMENT, "a library path is empty");
    path = absolute_path(path);
  }
  options.skip_trials |= environment_switch("BACKPLANE_SKIP_TRIALS");
  options.load_in_place |= environment_switch("BACKPLANE_LOAD_IN_PLACE");
  options.no_trial_cache |= environment_switch("BACKPLANE_NO_TRIAL_CACHE");
  const std::string timeout = environment("BACKPLANE_TRIAL_TIMEOUT_MS");
  if (options.trial_timeout.count() == 0 && !timeout.empty()) {
    const std::optional<std::uint64_t> number = parse_number(timeout);
    if (!number || *number > UINT32_MAX) {
      fail(BP_INVALID_ARGUMENT, "BACKPLANE_TRIAL_TIMEOUT_MS is '", timeout,
           "'; set it to a number of milliseconds below 2^32");
    }
    options.trial_timeout = std::chrono::milliseconds(*number);
  }
  if (options.helper.empty())
    options.helper = core_directory() + "/backplane-helper" + program_suffix;
  return options;
}

UsableDevice usable_device(const Candidate& candidate, const Verdict& verdict,
                           std::uint32_t index) {
  return {candidate.manifest->name, candidate.manifest->family, index,
          verdict.devices[index].description};
}

}  // namespace

struct Loader::State {
  State(LoaderOptions given, std::shared_ptr<Services> lent)
      : options(with_defaults(std::move(given))), services(std::move(lent)) {}

  std::shared_ptr<Scan> read_paths(bool afresh) try {
    LoaderOptions own = options;
    own.afresh = afresh;
    return std::make_shared<Scan>(std::move(own), services,
                                  [this](const LoadOrder& order) { return load_once(order); });
  } catch (const Shortage& shortage) {
    throw Refusal(Reason(shortage));
  }

  /// A host that asks for "auto" would otherwise learn of the loss only from its speed.
  void warn_of_gpus(const Selection& selection, std::atomic<bool>& warned) const {
    if (warned || !services->logs(BP_LOG_WARNING)) return;
    const std::string reasons = selection.gpus_passed_over();
    if (reasons.empty() || warned.exchange(true)) return;
    services->log(BP_LOG_WARNING, "'auto' passed over a GPU: " + reasons);
  }

  std::shared_ptr<LoadedPlugin> load_once(const LoadOrder& order) {
    const std::lock_guard lock(loaded_mutex);
    for (const auto& plugin : loaded) {
      if (plugin->image().source() == order.image->source()) return plugin;
    }
    // An earlier file at this path has been replaced, and can never be asked for again.
    std::erase_if(loaded, [&](const auto& plugin) {
      return plugin->image().path() == order.image->path() && plugin.use_count() == 1;
    });
    return loaded.emplace_back(load(order, services));
  }

  std::shared_ptr<Plugin> start(const Manifest& manifest, const LoadOrder& order,
                                const Starter& starter) {
    if (starter) {
      return starter({manifest.name, manifest.family, manifest.abi_minor, options.helper,
                      order.encode(), order.image->file().descriptor()});
    }
    try {
      return load_once(order);
    } catch (const Refusal& refusal) {
      if (options.skip_trials || !refusal.reason.is(codes::symbol_missing)) throw;
      // It linked in its trial, so a library that this process already had is in the way.
      refuse(codes::library_clash, "the libraries that it had in its trial",
             "others of those names in this process: " + refusal.reason.found);
    }
  }

  const LoaderOptions options;
  const std::shared_ptr<Services> services;

  std::atomic<bool> warned_in_list{false};
  std::atomic<bool> warned_in_open{false};

  std::mutex scan_mutex;
  std::shared_ptr<Scan> scan;

  std::mutex loaded_mutex;
  std::vector<std::shared_ptr<LoadedPlugin>> loaded;  ///< The oldest first.
};

Loader::Loader(LoaderOptions options, std::shared_ptr<Services> services)
    : state_(std::make_unique<State>(std::move(options), std::move(services))) {}

Loader::~Loader() { unload_all(); }

std::shared_ptr<Scan> Loader::scan() {
  const std::lock_guard lock(state_->scan_mutex);
  if (!state_->scan) state_->scan = state_->read_paths(false);
  return state_->scan;
}

void Loader::rescan() {
  const std::lock_guard lock(state_->scan_mutex);
  state_->scan = state_->read_paths(true);
}

std::vector<UsableDevice> Loader::list(std::string_view text) {
  const std::shared_ptr<Scan> current = scan();
  const Request request(text, current->candidates());
  Selection selection(*current, request);
  std::vector<UsableDevice> devices;
  selection.list([&](Candidate& candidate, const Verdict& verdict, std::uint32_t index) {
    // Another version of the plugin may already answer to this name and index.
    const auto same_id = [&](const UsableDevice& each) {
      return each.index == index && each.plugin == candidate.manifest->name;
    };
    if (std::ranges::none_of(devices, same_id)) {
      devices.push_back(usable_device(candidate, verdict, index));
    }
  });
  state_->warn_of_gpus(selection, state_->warned_in_list);
  return devices;
}

std::string Loader::open(std::string_view text, const Opener& opener, const Starter& starter) {
  const std::shared_ptr<Scan> current = scan();
  const Request request(text, current->candidates());
  Selection selection(*current, request);
  Scope scope = selection.scope();
  scope.elsewhere = starter != nullptr;
  std::unique_ptr<ChildProcess> leaving;
  scope.leaving = &leaving;
  const auto take = [&](Candidate& candidate, const Verdict& verdict, std::uint32_t index) {
    const LoadOrder order = current->order_for(candidate, verdict);
    const std::shared_ptr<Plugin> plugin = state_->start(*candidate.manifest, order, starter);
    // Some devices serve one process at a time.
    leaving.reset();
    opener(plugin, usable_device(candidate, verdict, index));
  };
  if (!selection.offer(scope, take)) throw Error(BP_NO_DEVICE, selection.failure());
  state_->warn_of_gpus(selection, state_->warned_in_open);
  std::string passed_over = selection.passed_over();
  if (!passed_over.empty()) state_->services->log(BP_LOG_INFO, "passed over " + passed_over);
  return passed_over;
}

bool Loader::unload(std::string_view name) {
  const std::shared_ptr<Scan> current = scan();
  const bool is_listed = std::ranges::any_of(current->candidates(), [&](const auto& candidate) {
    return candidate->manifest && candidate->manifest->name == name;
  });
  const std::lock_guard lock(state_->loaded_mutex);
  const auto named = [&](const auto& plugin) { return plugin->name == name; };
  for (const auto& plugin : state_->loaded) {
    if (named(plugin) && plugin.use_count() > 1) return false;
  }
  if (std::erase_if(state_->loaded, named) == 0 && !is_listed) {
    fail(BP_INVALID_ARGUMENT, "no plugin is named '", name, "'; give a name such as cpu_generic, ",
         "with no index");
  }
  return true;
}

void Loader::unload_all() noexcept {
  const std::scoped_lock lock(state_->loaded_mutex, state_->scan_mutex);
  state_->scan.reset();
  while (!state_->loaded.empty()) state_->loaded.pop_back();
}

}  // namespace backplane::core
