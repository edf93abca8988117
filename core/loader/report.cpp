#include "loader/report.hpp"

#include "loader/judge.hpp"
#include "loader/machine_report.hpp"
#include "loader/selection.hpp"

namespace backplane::core {
namespace {

std::vector<Draft> describe_reasons(const Reasons& reasons) {
  std::vector<Draft> drafts;
  for (const Reason& reason : reasons) {
    drafts.emplace_back()
        .set("code", reason.code)
        .set("required", reason.required)
        .set("found", reason.found)
        .set("remedy", reason.remedy);
  }
  return drafts;
}

void describe_build(const Manifest& manifest, const Verdict& verdict, Draft& draft) {
  Draft settings;
  for (const auto& [key, value] : manifest.build) settings.set(key, value);
  draft.set("priority", manifest.priority)
      .set("abi", Version{{manifest.abi_major, manifest.abi_minor}})
      .set("architecture", manifest.architecture)
      .set("cpu_features", manifest.cpu_features)
      .set("build", std::move(settings));
  if (const auto& needs = manifest.needs) {
    draft.set(needs->vendor().name(), needs->describe(verdict.files));
  }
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
Verdict predict(const Scan& scan, const Candidate& candidate, const Machine& machine) {
  Verdict verdict;
  verdict.reasons = candidate.unread;
  if (!candidate.manifest) return verdict;
  const Manifest& manifest = *candidate.manifest;
  verdict.reasons = judge(manifest, machine);
  if (!manifest.needs) {
    verdict.devices = {presumed_device(manifest.family == "cpu" ? machine.cpu.model : "", 0, {})};
    return verdict;
  }
  Helper helper(scan.helper_options(true, true));
  const StackQuery query{*manifest.needs, candidate.path, candidate.file, verdict.held, true};
  verdict.add(machine.stacks.at(&manifest.needs->vendor())->vet(query, helper));
  for (const StackVerdict::Gpu& gpu : verdict.gpus) {
    verdict.devices.push_back(presumed_device(gpu.name, gpu.memory, gpu.reasons));
  }
  return verdict;
}

/// The device that the request would get, or nothing. There is a verdict for each candidate.
std::string first_choice(const Scan& scan, const Request& request, const Scope& scope,
                         const Machine& machine, const std::vector<Verdict>& verdicts) {
  for (const Standing round : rounds) {
    for (std::size_t i = 0; i < verdicts.size(); ++i) {
      if (!verdicts[i].accepted()) continue;
      const Candidate& candidate = *scan.candidates()[i];
      const std::optional<Scope> own = scope_in_round(round, scope, request, candidate, machine);
      if (!own) continue;
      const std::vector<DeviceVerdict>& devices = verdicts[i].devices;
      for (std::size_t index = own->first; index <= own->last && index < devices.size(); ++index) {
        if (devices[index].usable()) return concat(candidate.manifest->name, ':', index);
      }
    }
  }
  return "";
}

}  // namespace

Field make_report(Scan& scan, const Request& request, const std::optional<Machine>& other) {
  Selection selection(scan, request);
  std::vector<Draft> plugins;
  std::vector<Verdict> verdicts;
  for (const auto& candidate : scan.candidates()) {
    Verdict verdict = other ? predict(scan, *candidate, *other)
                            : selection.vet(*candidate, {.every_reason = true, .afresh = true});
    if (other) selection.shadow(*candidate, verdict);
    plugins.push_back(describe_plugin(*candidate, verdict));
    verdicts.push_back(std::move(verdict));
  }
  const Machine& machine = other ? *other : scan.machine();

  Draft report;
  report.set("schema", report_schema)
      .set("backplane", BACKPLANE_VERSION)
      .set("machine", describe_machine(machine))
      .set("plugin_paths", scan.options().plugin_paths)
      .set_flag("tried", !other && !scan.options().skip_trials)
      .set("request", request.text)
      .set_or_null("selected", first_choice(scan, request, selection.scope(), machine, verdicts))
      .set("plugins", std::move(plugins));
  return report.finish();
}

}  // namespace backplane::core
