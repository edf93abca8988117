#include "loader/scan.hpp"

#include <algorithm>

#include "loader/discover.hpp"
#include "loader/judge.hpp"
#include "loader/trial.hpp"
#include "probe/cpu.hpp"
#include "runtime/services.hpp"

namespace backplane::core {
namespace {

using namespace std::chrono_literals;

/// A driver can take many seconds to wake its GPUs, and to compile PTX.
constexpr std::chrono::milliseconds default_timeout = 10s;
constexpr std::chrono::milliseconds default_cuda_timeout = 30s;

/// Each holds a descriptor. Any further plugin is copied again when it is loaded.
constexpr std::uint32_t most_images_kept = 32;

/// Whether the verdict holds for a process that has these libraries.
bool applies(const Verdict& verdict, const std::vector<std::string>& held) {
  if (verdict.held == held) return true;
  if (!verdict.accepted()) return false;
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (!held[i].empty() && real_path(held[i]) != real_path(verdict.libraries[i].path))
      return false;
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
    const Reasons reasons = i < verdict.gpus.size() ? verdict.gpus[i] : Reasons();
    verdict.devices.push_back({listed[i], !reasons.empty(), reasons});
  }
}

LoadOrder make_order(std::shared_ptr<const Image> image, const Verdict& verdict) {
  LoadOrder order{std::move(image), verdict.driver, {}};
  for (const VendorLibrary& library : verdict.libraries) order.libraries.push_back(library.path);
  return order;
}

[[noreturn]] void refuse_changed(const std::string& found) {
  refuse(Code::file_changed, "the file that was scanned", found);
}

}  // namespace

Scan::Scan(LoaderOptions options, std::shared_ptr<Services> services, Lister lister)
    : options_(std::move(options)),
      services_(std::move(services)),
      lister_(std::move(lister)),
      machine_(probe_cpu_and_system()) {
  for (std::string& path : discover(options_.plugin_paths)) {
    candidates_.push_back(std::make_unique<Candidate>(std::move(path)));
  }
  std::ranges::stable_sort(candidates_, [](const auto& first, const auto& second) {
    return first->manifest && (!second->manifest || outranks(*first->manifest, *second->manifest));
  });
}

Helper Scan::make_helper(bool for_cuda, bool elsewhere) const {
  const auto usual = for_cuda ? default_cuda_timeout : default_timeout;
  return {options_.skip_trials && !elsewhere ? "" : options_.helper,
          options_.trial_timeout > 0ms ? options_.trial_timeout : usual, *services_};
}

Driver Scan::driver(Helper& helper) {
  const std::lock_guard lock(driver_mutex_);
  if (!driver_) driver_ = ask_about_driver(helper);
  return *driver_;
}

Machine Scan::survey(std::vector<VendorLibrary> known) {
  Machine machine = machine_;
  machine.libraries = std::move(known);
  const std::lock_guard lock(survey_mutex_);
  Helper helper = make_helper(true);
  try {
    machine.driver = driver(helper);
    if (helper.in_process()) return machine;
    if (!unused_libraries_) {
      unused_libraries_ = LibrarySearch(options_.library_paths).survey(helper, machine.libraries);
    }
    machine.libraries.insert(machine.libraries.end(), unused_libraries_->begin(),
                             unused_libraries_->end());
  } catch (const Refusal& refusal) {
    machine.driver.condition = Condition::broken;
    machine.driver.detail = "it could not be probed: " + refusal.reason.found;
  }
  return machine;
}

Verdict Scan::vet(Candidate& candidate, const Scope& scope) {
  Verdict verdict;
  verdict.reasons = candidate.unread;
  if (!candidate.manifest) return verdict;
  const std::optional<CudaNeeds>& cuda = candidate.manifest->cuda;

  const std::lock_guard lock(candidate.mutex);
  std::vector<std::string> held;
  if (cuda) {
    held =
        scope.elsewhere ? std::vector<std::string>(cuda->libraries.size()) : held_libraries(*cuda);
  }
  const auto known = std::ranges::find_if(candidate.verdicts,
                                          [&](const Verdict& each) { return applies(each, held); });
  const bool is_new = known == candidate.verdicts.end();

  Helper helper = make_helper(cuda.has_value(), scope.elsewhere);
  try {
    const bool reusable = !is_new && (known->complete || !scope.every_reason);
    verdict = reusable ? *known : judge_here(candidate, scope, std::move(held), helper);
    if (verdict.reasons.empty()) try_devices(candidate, scope, helper, verdict);
  } catch (const Refusal& refusal) {
    verdict.reasons.push_back(refusal.reason);
    // What fails in this process may pass, as a shortage of memory or descriptors does.
    const Code code = refusal.reason.code;
    if (code == Code::helper_failed || code == Code::file_changed || helper.in_process()) {
      return verdict;
    }
  }
  if (!verdict.reasons.empty()) candidate.image.reset();
  Verdict copy = verdict;
  if (is_new) {
    candidate.verdicts.push_back(std::move(copy));
  } else {
    *known = std::move(copy);
  }
  return verdict;
}

Verdict Scan::judge_here(const Candidate& candidate, const Scope& scope,
                         std::vector<std::string> held, Helper& helper) {
  Verdict verdict;
  verdict.held = std::move(held);
  verdict.reasons = judge_host(*candidate.manifest, machine_);
  if (!candidate.manifest->cuda) return verdict;
  const CudaNeeds& cuda = *candidate.manifest->cuda;
  const auto add = [&](const Reasons& more) {
    verdict.reasons.insert(verdict.reasons.end(), more.begin(), more.end());
  };
  // Loading vendor libraries is slow, and without a helper it cannot be undone.
  const auto enough = [&] {
    verdict.complete = verdict.reasons.empty() || (scope.every_reason && !helper.in_process());
    return !verdict.complete;
  };

  if (enough()) return verdict;
  const Driver found = driver(helper);
  Judgement judgement = judge_driver(cuda, found);
  add(judgement.reasons);
  verdict.gpus = std::move(judgement.gpus);
  verdict.driver = found.path;

  if (enough()) return verdict;
  verdict.libraries = LibrarySearch(options_.library_paths).choose(helper, candidate, verdict.held);
  for (std::size_t i = 0; i < cuda.libraries.size(); ++i) {
    const Reasons reasons = judge_library(cuda, cuda.libraries[i], verdict.libraries[i]);
    if (!reasons.empty() && !verdict.held[i].empty()) {
      add({{Code::library_clash, reasons[0].required, "in this process, " + reasons[0].found}});
    } else {
      add(reasons);
    }
  }
  return verdict;
}

void Scan::try_devices(Candidate& candidate, const Scope& scope, Helper& helper, Verdict& verdict) {
  while (verdict.devices.empty() || next_untried(verdict, scope)) {
    const LoadOrder order = make_order(image_of(candidate), verdict);
    if (helper.in_process()) {
      if (verdict.devices.empty()) record_devices(lister_(order), verdict);
      for (DeviceVerdict& device : verdict.devices) device.settled = true;
      return;
    }
    services_->log(BP_LOG_DEBUG, "try " + candidate.path);
    Trial trial(helper, order);
    if (verdict.devices.empty()) record_devices(trial.list_devices(), verdict);
    if (verdict.devices.empty()) refuse(Code::no_devices, "at least one device", "none");
    std::optional<std::uint32_t> index;
    try {
      while ((index = next_untried(verdict, scope))) {
        trial.self_test(*index);
        verdict.devices[*index].settled = true;
      }
    } catch (const Refusal& refusal) {
      // The failure may have spoiled the process, so the next device gets a fresh one.
      verdict.devices[*index].settled = true;
      verdict.devices[*index].reasons = {refusal.reason};
      continue;
    }
    trial.finish();
    std::unique_ptr<ChildProcess> leaving = helper.send_away();
    if (scope.leaving != nullptr) *scope.leaving = std::move(leaving);
  }
}

std::shared_ptr<const Image> Scan::image_of(Candidate& candidate) {
  if (candidate.image) return candidate.image;
  std::shared_ptr<const Image> image;
  bool same = false;
  try {
    File file(candidate.path);
    if (!options_.load_in_place && !candidate.file.needs_origin()) {
      try {
        image = Image::seal(candidate.path, file);
      } catch (const Error& error) {
        services_->log(BP_LOG_WARNING, concat(candidate.path,
                                              " is loaded in place, because it "
                                              "cannot be copied to memory: ",
                                              error.what()));
      }
    }
    if (!image) image = std::make_shared<Image>(candidate.path, std::move(file), true);
    // The verdict so far rests on what was read at the scan, and on any trial since.
    same = read_library_file(image->file()) == candidate.file &&
           identify(candidate.path) == candidate.vetted.value_or(image->source());
  } catch (const Error& error) {
    refuse_changed(error.what());
  }
  if (!same) refuse_changed("one that has changed since");
  candidate.vetted = image->source();
  if (images_kept_++ < most_images_kept) candidate.image = image;
  return image;
}

LoadOrder Scan::order_for(Candidate& candidate, const Verdict& verdict) {
  const std::lock_guard lock(candidate.mutex);
  return make_order(image_of(candidate), verdict);
}

}  // namespace backplane::core
