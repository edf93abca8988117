#include "loader/scan.hpp"

#include <algorithm>

#include "loader/discover.hpp"
#include "loader/judge.hpp"
#include "loader/trial.hpp"
#include "loader/trial_cache.hpp"
#include "runtime/process_hooks.hpp"
#include "runtime/services.hpp"

namespace backplane::core {
namespace {

using namespace std::chrono_literals;

/// A driver can take many seconds to wake its GPUs, and to compile PTX.
constexpr std::chrono::milliseconds default_timeout = 10s;
constexpr std::chrono::milliseconds default_gpu_timeout = 30s;

/// Each holds a descriptor. Any further plugin is copied again when it is loaded.
constexpr std::uint32_t max_images_kept = 32;

/// Whether the verdict holds for a process that has these libraries.
bool applies(const Verdict& verdict, const std::vector<std::string>& held) {
  if (verdict.held == held) return true;
  if (!verdict.accepted()) return false;
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (!held[i].empty() && real_path(held[i]) != real_path(verdict.files.libraries[i])) {
      return false;
    }
  }
  return true;
}

/// The next device in the scope that needs its self-test.
std::optional<std::uint32_t> next_untried(const Verdict& verdict, const Scope& scope) {
  for (std::uint32_t i = scope.first; i < verdict.devices.size() && i <= scope.last; ++i) {
    if (!verdict.devices[i].settled) return i;
    if (verdict.devices[i].usable() && scope.one_is_enough) break;
  }
  return std::nullopt;
}

void add_device(const bp_device_description& listed, Verdict& verdict) {
  const std::size_t i = verdict.devices.size();
  const Reasons reasons = i < verdict.gpus.size() ? verdict.gpus[i].reasons : Reasons();
  verdict.devices.push_back({listed, !reasons.empty(), reasons});
}

void record_devices(const std::vector<bp_device_description>& listed, Verdict& verdict) {
  for (const bp_device_description& device : listed) add_device(device, verdict);
}

/// The next request tries these devices again.
Verdict without_passing_reasons(Verdict verdict) {
  for (DeviceVerdict& device : verdict.devices) {
    if (any_passing(device.reasons)) device = {device.description, false, {}};
  }
  return verdict;
}

/// An isolated device is for hosts that trust a plugin least.
bool may_recall(const Scope& scope) { return !scope.afresh && !scope.elsewhere; }

void send_away(Helper& helper, const Scope& scope) {
  std::unique_ptr<ChildProcess> leaving = helper.send_away();
  if (leaving && scope.leaving != nullptr) *scope.leaving = std::move(leaving);
}

[[noreturn]] void refuse_changed(const std::string& found) {
  refuse(codes::file_changed, "the file that was scanned", found);
}

}  // namespace

Scan::Scan(LoaderOptions options, std::shared_ptr<Services> services, HostLoader load_in_host)
    : options_(std::move(options)),
      services_(std::move(services)),
      load_in_host_(std::move(load_in_host)),
      machine_(this_machine(options_.library_paths, helper_options(true))) {
  for (std::string& path : discover(options_.plugin_paths)) {
    candidates_.push_back(std::make_unique<Candidate>(std::move(path)));
  }
  std::ranges::stable_sort(candidates_, [](const auto& first, const auto& second) {
    return first->manifest && (!second->manifest || outranks(*first->manifest, *second->manifest));
  });
}

HelperOptions Scan::helper_options(bool for_gpu, bool elsewhere) const {
  const auto usual = for_gpu ? default_gpu_timeout : default_timeout;
  return {options_.skip_trials && !elsewhere ? "" : options_.helper,
          options_.trial_timeout > 0ms ? options_.trial_timeout : usual, services_};
}

Verdict Scan::vet(Candidate& candidate, const Scope& scope) {
  Verdict verdict;
  verdict.reasons = candidate.unread;
  if (!candidate.manifest) return verdict;
  const VendorNeeds* needs = candidate.manifest->needs.get();

  const std::lock_guard lock(candidate.mutex);
  std::vector<std::string> held;
  if (needs != nullptr) held = needs->held_libraries();
  if (scope.elsewhere) held.assign(held.size(), "");
  const auto known = std::ranges::find_if(candidate.verdicts,
                                          [&](const Verdict& each) { return applies(each, held); });
  const bool is_new = known == candidate.verdicts.end();

  Helper helper(helper_options(needs != nullptr, scope.elsewhere));
  try {
    if (!is_new && (known->complete || !scope.every_reason) &&
        (!known->recalled || may_recall(scope))) {
      verdict = *known;
    } else {
      verdict.held = std::move(held);
      judge_here(candidate, scope, helper, verdict);
    }
    if (verdict.reasons.empty()) try_devices(candidate, scope, helper, verdict);
    if (verdict.recalled) send_away(helper, scope);
  } catch (const Refusal& refusal) {
    verdict.reasons.push_back(refusal.reason);
    // Without a trial, a failure is this process's own, and may pass.
    if (helper.in_process()) return verdict;
  } catch (const Shortage& shortage) {
    verdict.reasons.emplace_back(shortage);
  }
  if (!verdict.reasons.empty()) forget_trial(verdict.record);
  if (any_passing(verdict.reasons)) return verdict;
  if (!verdict.reasons.empty()) candidate.image.reset();
  Verdict lasting = without_passing_reasons(verdict);
  if (is_new) {
    candidate.verdicts.push_back(std::move(lasting));
  } else {
    *known = std::move(lasting);
  }
  return verdict;
}

void Scan::judge_here(Candidate& candidate, const Scope& scope, Helper& helper, Verdict& verdict) {
  verdict.reasons = judge(*candidate.manifest, machine_);
  const VendorNeeds* needs = candidate.manifest->needs.get();
  if (needs == nullptr) return;
  // Without a helper, what a probe loads cannot be unloaded.
  const bool every_reason = scope.every_reason && !helper.in_process();
  verdict.complete = verdict.reasons.empty() || every_reason;
  if (!verdict.complete) return;

  if (verdict.reasons.empty()) verdict.record = record_for(candidate, verdict, helper);
  std::optional<Verdict> earlier;
  if (!verdict.record.empty() && may_recall(scope) && !options_.afresh)
    earlier = recall_trial(verdict.record, candidate);
  const StackQuery query{*needs,       candidate.path, candidate.file,
                         verdict.held, every_reason,   earlier ? &earlier->files : nullptr};
  verdict.add(machine_.stacks.at(&needs->vendor())->vet(query, helper));
  if (!earlier || !verdict.reasons.empty()) return;
  services_->log(BP_LOG_DEBUG, concat(candidate.path, " passed its trial in ", verdict.record));
  verdict.recalled = true;
  verdict.loaded = std::move(earlier->loaded);
  for (const DeviceVerdict& device : earlier->devices) {
    add_device(device.description, verdict);
    verdict.devices.back().settled |= device.settled;
  }
}

std::string Scan::record_for(Candidate& candidate, const Verdict& verdict, Helper& helper) {
  if (options_.no_trial_cache || helper.in_process()) return "";
  const VendorNeeds& needs = *candidate.manifest->needs;
  const std::optional<StackFingerprint> stack =
      machine_.stacks.at(&needs.vendor())
          ->fingerprint({needs, candidate.path, candidate.file, verdict.held, false}, helper);
  if (!stack) return "";
  image_of(candidate);
  return trial_record(candidate, *stack, machine_, options_);
}

void Scan::keep_pass(Candidate& candidate, const Verdict& verdict, Helper& helper) {
  if (verdict.record.empty() || !verdict.accepted()) return;
  const auto keep = [&] {
    // Something may have been replaced since it was probed.
    if (record_for(candidate, verdict, helper) == verdict.record)
      store_trial(verdict.record, candidate, verdict);
  };
  capture_status(keep, [](const char*) {});
}

void Scan::doubt(Candidate& candidate) {
  const std::lock_guard lock(candidate.mutex);
  for (const Verdict& verdict : candidate.verdicts) forget_trial(verdict.record);
  std::erase_if(candidate.verdicts, [](const Verdict& verdict) { return verdict.recalled; });
}

void Scan::try_devices(Candidate& candidate, const Scope& scope, Helper& helper, Verdict& verdict) {
  while (verdict.devices.empty() || next_untried(verdict, scope)) {
    const LoadOrder order{image_of(candidate), verdict.files};
    if (helper.in_process()) {
      if (verdict.devices.empty()) record_devices(load_in_host_(order)->list_devices(), verdict);
      guard_exit();
      for (DeviceVerdict& device : verdict.devices) device.settled = true;
      return;
    }
    services_->log(BP_LOG_DEBUG, "try " + candidate.path);
    Trial trial(helper, order);
    if (verdict.devices.empty()) record_devices(trial.list_devices(), verdict);
    if (verdict.devices.empty()) refuse(codes::no_devices, "at least one device", "none");
    std::optional<std::uint32_t> index;
    try {
      while ((index = next_untried(verdict, scope))) {
        for (std::string& library : trial.self_test(*index)) {
          if (std::ranges::find(verdict.loaded, library) == verdict.loaded.end())
            verdict.loaded.push_back(std::move(library));
        }
        verdict.devices[*index].settled = true;
      }
    } catch (const Refusal& refusal) {
      forget_trial(verdict.record);
      // The failure may have spoiled the process, so the next device gets a fresh one.
      const auto& needs = candidate.manifest->needs;
      verdict.devices[*index].reasons =
          needs ? review_failure(refusal, needs->vendor(), order, *index, scope, helper)
                : Reasons{refusal.reason};
      verdict.devices[*index].settled = true;
      continue;
    }
    trial.finish();
    send_away(helper, scope);
    keep_pass(candidate, verdict, helper);
  }
}

/// A trial is a second process on the GPU, and may fail for that alone. If the host is the first,
/// then it has the room that the trial lacked, and the self-test runs there.
Reasons Scan::review_failure(const Refusal& failure, const Vendor& vendor, const LoadOrder& order,
                             std::uint32_t gpu, const Scope& scope, Helper& helper) const {
  const std::string busy = vendor.why_busy(order.files, gpu, helper);
  helper.dismiss();
  if (busy.empty() && !failure.reason.is(codes::device_busy)) return {failure.reason};
  const auto blame_room = [&](const Reason& reason) -> Reasons {
    if (busy.empty()) return {reason};
    return {{codes::device_busy, concat("room for a self-test on device ", gpu),
             concat(busy, ", where the test gave: ", reason.found)}};
  };
  // What crashed the helper, or spoiled its context, would do so to the host.
  const bool harmless = failure.plugin_status != BP_OK && failure.plugin_status != BP_DEVICE_LOST;
  if (!harmless || scope.elsewhere || !vendor.is_used_here(gpu)) return blame_room(failure.reason);
  Reasons reasons;
  try {
    load_in_host_(order)->self_test(gpu);
  } catch (const Refusal& refusal) {
    reasons = blame_room(refusal.reason);
  }
  guard_exit();
  return reasons;
}

std::shared_ptr<const Image> Scan::image_of(Candidate& candidate) {
  if (candidate.image) return candidate.image;
  std::shared_ptr<const Image> image;
  bool same = false;
  try {
    File file(candidate.path);
    if (!options_.load_in_place) {
      try {
        image = Image::seal(candidate.path, file);
      } catch (const Error& error) {
        services_->log(BP_LOG_WARNING, concat(candidate.path,
                                              " is loaded in place, because it "
                                              "cannot be copied: ",
                                              error.what()));
      }
    }
    if (!image) image = std::make_shared<Image>(candidate.path, std::move(file), true);
    // The verdict so far rests on what was read at the scan, and on any trial since.
    const std::string origin = directory_of(candidate.path);
    same = read_library_file(image->file()).with_origin(origin) ==
               candidate.file.with_origin(origin) &&
           identify(candidate.path) == candidate.vetted.value_or(image->source());
  } catch (const Error& error) {
    refuse_changed(error.what());
  }
  if (!same) refuse_changed("one that has changed since");
  candidate.vetted = image->source();
  if (images_kept_++ < max_images_kept) candidate.image = image;
  return image;
}

LoadOrder Scan::order_for(Candidate& candidate, const Verdict& verdict) {
  const std::lock_guard lock(candidate.mutex);
  return {image_of(candidate), verdict.files};
}

}  // namespace backplane::core
