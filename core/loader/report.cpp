#include "loader/report.hpp"

#include <algorithm>

#include "loader/judge.hpp"
#include "loader/machine_report.hpp"
#include "loader/selection.hpp"

namespace backplane::core {
namespace {

std::vector<Draft> describe_reasons(const Reasons& reasons) {
  std::vector<Draft> drafts;
  for (const Reason& reason : reasons) {
    const CodeText& text = text_of(reason.code);
    drafts.emplace_back()
        .set("code", text.name)
        .set("required", reason.required)
        .set("found", reason.found)
        .set("remedy", text.remedy);
  }
  return drafts;
}

Draft describe_cuda(const CudaNeeds& cuda, const Verdict& verdict) {
  std::vector<std::string> targets;
  for (const GpuTarget& target : cuda.targets) targets.push_back(target.name);
  std::vector<Draft> libraries;
  for (const LibraryNeed& need : cuda.libraries) {
    const auto used = std::ranges::find(verdict.libraries, need.name, &VendorLibrary::name);
    libraries.emplace_back()
        .set("name", need.name)
        .set("built", need.built)
        .set("minimum", need.minimum)
        .set("path", used != verdict.libraries.end() ? used->path : "");
  }
  Draft draft;
  draft.set("toolkit", cuda.toolkit).set("targets", targets).set("libraries", std::move(libraries));
  return draft;
}

void describe_build(const Manifest& manifest, const Verdict& verdict, Draft& draft) {
  Draft settings;
  for (const auto& [key, value] : manifest.build) settings.set(key, value);
  draft.set("priority", manifest.priority)
      .set("abi", Version{{manifest.abi_major, manifest.abi_minor}})
      .set("architecture", manifest.architecture)
      .set("cpu_features", manifest.cpu_features)
      .set("build", std::move(settings));
  if (manifest.cuda) draft.set("cuda", describe_cuda(*manifest.cuda, verdict));
}

Draft describe_plugin(const Candidate& candidate, const Verdict& verdict) {
  const Manifest unread;
  const Manifest& manifest = candidate.manifest ? *candidate.manifest : unread;
  std::vector<Draft> devices;
  for (const DeviceVerdict& device : verdict.devices) {
    if (!verdict.reasons.empty()) break;
    const std::string id = concat(manifest.name, ':', devices.size());
    devices.emplace_back()
        .set("id", id)
        .set("name", &device.description.name[0])
        .set("memory", device.description.memory)
        .set_flag("usable", device.usable())
        .set("reasons", describe_reasons(device.reasons));
  }
  Draft draft;
  draft.set("file", candidate.path)
      .set("name", manifest.name)
      .set("version", manifest.version_text)
      .set("family", manifest.family)
      .set_flag("accepted", verdict.accepted())
      .set("reasons", describe_reasons(verdict.causes()))
      .set("devices", std::move(devices));
  if (candidate.manifest) describe_build(manifest, verdict, draft);
  return draft;
}

DeviceVerdict presumed_device(const std::string& name, std::uint64_t memory, Reasons reasons) {
  DeviceVerdict device{{}, true, std::move(reasons)};
  device.description.memory = memory;
  copy_text(name, device.description.name, sizeof device.description.name);
  return device;
}

/// What the judge alone says, and the devices that the plugin would presumably list.
Verdict predict(const Scan& scan, const Candidate& candidate, Machine machine) {
  Verdict verdict;
  verdict.reasons = candidate.unread;
  if (!candidate.manifest) return verdict;
  const Manifest& manifest = *candidate.manifest;
  if (manifest.cuda) {
    Helper helper = scan.make_helper(true, true);
    verdict.libraries = LibrarySearch::bundled(helper, candidate);
    for (const VendorLibrary& own : verdict.libraries) {
      std::erase_if(machine.libraries, [&](const auto& each) { return each.name == own.name; });
      machine.libraries.push_back(own);
    }
  }
  Judgement judgement = judge(manifest, machine);
  verdict.reasons = std::move(judgement.reasons);
  if (!manifest.cuda) {
    verdict.devices = {presumed_device(manifest.family == "cpu" ? machine.cpu.model : "", 0, {})};
  }
  for (std::size_t i = 0; i < judgement.gpus.size(); ++i) {
    const Gpu& gpu = machine.driver.gpus[i];
    verdict.devices.push_back(presumed_device(gpu.name, gpu.memory, judgement.gpus[i]));
  }
  return verdict;
}

/// This machine, with the libraries that its plugins were given and any others that it has.
Machine survey(Scan& scan, const std::vector<Verdict>& verdicts) {
  std::vector<VendorLibrary> used;
  for (const Verdict& verdict : verdicts) {
    for (const VendorLibrary& library : verdict.libraries) {
      const auto same = [&](const VendorLibrary& each) { return each.path == library.path; };
      if (library.condition != Condition::missing && std::ranges::none_of(used, same)) {
        used.push_back(library);
      }
    }
  }
  return scan.survey(std::move(used));
}

}  // namespace

Field make_report(Scan& scan, const Request& request, const std::optional<Machine>& other) {
  Selection selection(scan, request);
  std::vector<Verdict> verdicts;
  std::vector<Draft> plugins;
  std::string selected;
  for (const auto& candidate : scan.candidates()) {
    Verdict verdict = other ? predict(scan, *candidate, *other)
                            : selection.vet(*candidate, {.every_reason = true});
    if (other) selection.shadow(*candidate, verdict);
    if (verdict.accepted() && request.matches(*candidate)) {
      for (std::size_t i = 0; i < verdict.devices.size() && selected.empty(); ++i) {
        if (!verdict.devices[i].usable() || !request.matches(i)) continue;
        selected = concat(candidate->manifest->name, ':', i);
      }
    }
    plugins.push_back(describe_plugin(*candidate, verdict));
    verdicts.push_back(std::move(verdict));
  }

  Draft report;
  report.set("schema", report_schema)
      .set("backplane", BACKPLANE_VERSION)
      .set("machine", describe_machine(other ? *other : survey(scan, verdicts)))
      .set("plugin_paths", scan.options().plugin_paths)
      .set_flag("tried", !other && !scan.options().skip_trials)
      .set("request", request.text)
      .set_or_null("selected", selected)
      .set("plugins", std::move(plugins));
  return report.finish();
}

}  // namespace backplane::core
