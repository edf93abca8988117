#include "loader/scan.hpp"

#include <algorithm>

#include "loader/discover.hpp"
#include "loader/judge.hpp"
#include "loader/trial.hpp"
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

void record_devices(const std::vector<bp_device_description>& listed, Verdict& verdict) {
  for (std::size_t i = 0; i < listed.size(); ++i) {
    const Reasons reasons = i < verdict.gpus.size() ? verdict.gpus[i].reasons : Reasons();
    verdict.devices.push_back({listed[i], !reasons.empty(), reasons});
  }
}

/// The next request tries these devices again.
Verdict without_passing_reasons(Verdict verdict) {
  for (DeviceVerdict& device : verdict.devices) {
    if (any_passing(device.reasons)) device = {device.description, false, {}};
  }
  return verdict;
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
    const bool reusable = !is_new && (known->complete || !scope.every_reason);
    verdict = reusable ? *known : judge_here(candidate, scope, std::move(held), helper);
    if (verdict.reasons.empty()) try_devices(candidate, scope, helper, verdict);
  } catch (const Refusal& refusal) {
    verdict.reasons.push_back(refusal.reason);
    // Without a trial, a failure is this process's own, and may pass.
    if (helper.in_process()) return verdict;
  } catch (const Shortage& shortage) {
    verdict.reasons.emplace_back(shortage);
  }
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

Verdict Scan::judge_here(const Candidate& candidate, const Scope& scope,
                         std::vector<std::string> held, Helper& helper) const {
  Verdict verdict;
  verdict.held = std::move(held);
  verdict.reasons = judge(*candidate.manifest, machine_);
  const VendorNeeds* needs = candidate.manifest->needs.get();
  if (needs == nullptr) return verdict;
  // Without a helper, what a probe loads cannot be unloaded.
  const bool every_reason = scope.every_reason && !helper.in_process();
  verdict.complete = verdict.reasons.empty() || every_reason;
  if (!verdict.complete) return verdict;
  const StackQuery query{*needs, candidate.path, candidate.file, verdict.held, every_reason};
  verdict.add(machine_.stacks.at(&needs->vendor())->vet(query, helper));
  return verdict;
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
        trial.self_test(*index);
        verdict.devices[*index].settled = true;
      }
    } catch (const Refusal& refusal) {
      // The failure may have spoiled the process, so the next device gets a fresh one.
      const auto& needs = candidate.manifest->needs;
      verdict.devices[*index].reasons =
          needs ? review_failure(refusal, needs->vendor(), order, *index, scope, helper)
                : Reasons{refusal.reason};
      verdict.devices[*index].settled = true;
      continue;
    }
    trial.finish();
    std::unique_ptr<ChildProcess> leaving = helper.send_away();
    if (scope.leaving != nullptr) *scope.leaving = std::move(leaving);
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
