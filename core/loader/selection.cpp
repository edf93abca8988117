#include "loader/selection.hpp"

#include <algorithm>

#include "loader/judge.hpp"
#include "platform/system.hpp"

namespace backplane::core {

std::optional<Scope> scope_in_round(Standing round, Scope scope, const Request& request,
                                    const Candidate& candidate, const Machine& machine) {
  if (!request.matches(candidate)) return std::nullopt;
  const std::optional<Manifest>& manifest = candidate.manifest;
  std::vector<Standing> standings;
  if (request.automatic() && manifest && manifest->needs && judge(*manifest, machine).empty()) {
    standings = machine.stacks.at(&manifest->needs->vendor())->standings();
  }
  if (standings.empty())
    return round == Standing::by_priority ? std::optional(scope) : std::nullopt;
  const auto first = std::ranges::find(standings, round) - standings.begin();
  const auto count = std::ranges::count(standings, round);
  scope.first = std::max(scope.first, static_cast<std::uint32_t>(first));
  scope.last = std::min(scope.last, static_cast<std::uint32_t>(first + count - 1));
  return count > 0 && scope.first <= scope.last ? std::optional(scope) : std::nullopt;
}

Scope Selection::scope() const {
  Scope scope;
  if (request_.index) scope.first = scope.last = *request_.index;
  return scope;
}

std::optional<Reason> Selection::shadow_over(const Candidate& candidate) const {
  if (!candidate.manifest) return std::nullopt;
  const Manifest& manifest = *candidate.manifest;
  for (const Candidate* earlier : accepted_) {
    if (earlier == &candidate) break;
    if (!same_plugin(*earlier->manifest, manifest)) continue;
    return Reason{codes::shadowed,
                  concat("the first copy of ", manifest.name, ' ', manifest.version_text),
                  "an earlier one at " + earlier->path};
  }
  return std::nullopt;
}

Verdict Selection::vet(Candidate& candidate, const Scope& scope) {
  Verdict verdict = shadow_over(candidate) ? Verdict() : scan_.vet(candidate, scope);
  shadow(candidate, verdict);
  return verdict;
}

void Selection::shadow(const Candidate& candidate, Verdict& verdict) {
  if (const std::optional<Reason> reason = shadow_over(candidate)) {
    verdict.reasons.push_back(*reason);
  } else if (verdict.accepted()) {
    accepted_.push_back(&candidate);
  }
}

bool Selection::offer(Scope scope, const Taker& take) {
  scope.one_is_enough = true;
  // Whoever names a device wants to know all that stands in its way. "auto" just moves on.
  scope.every_reason = !request_.automatic();
  // A damaged file has no known rank, and may have been the best.
  for (const auto& candidate : scan_.candidates()) {
    if (request_.matches(*candidate)) note(*candidate, candidate->unread);
  }
  for (const Standing round : rounds) {
    for (const auto& candidate : scan_.candidates()) {
      const auto own = scope_in_round(round, scope, request_, *candidate, scan_.machine());
      if (own && candidate->manifest && offer_devices(*candidate, *own, take)) return true;
    }
  }
  for (const auto& candidate : scan_.candidates()) {
    if (!scope_in_round(Standing::by_name_only, scope, request_, *candidate, scan_.machine()))
      continue;
    note(*candidate, {{codes::software_device, "a GPU", "a device that the CPU emulates"}});
  }
  return false;
}

bool Selection::offer_devices(Candidate& candidate, Scope scope, const Taker& take) {
  for (; scope.first <= scope.last; ++scope.first) {
    const Verdict verdict = vet(candidate, scope);
    if (!verdict.reasons.empty()) {
      note(candidate, verdict.reasons);
      break;
    }
    const std::size_t count = verdict.devices.size();
    if (scope.first >= count) {
      if (!request_.index) break;
      note(candidate, {{codes::no_devices, concat("a device with index ", scope.first),
                        count == 1 ? "only index 0" : concat("indexes 0 to ", count - 1)}});
      break;
    }
    note(candidate, verdict.devices[scope.first].reasons, true);
    if (!verdict.devices[scope.first].usable()) continue;
    try {
      take(candidate, verdict, scope.first);
      taken_ = &candidate;
      return true;
    } catch (const Refusal& refusal) {
      Scan::doubt(candidate);
      note(candidate, {refusal.reason}, true);
      break;
    } catch (const Shortage& shortage) {
      note(candidate, {Reason(shortage)}, true);
      break;
    } catch (const Error& error) {
      if (error.status() == BP_SHUT_DOWN) throw;
      Scan::doubt(candidate);
      note(candidate,
           {{codes::open_failed, concat("device ", scope.first, " to open"), error.what()}}, true);
    }
  }
  return false;
}

void Selection::list(const Taker& take) {
  for (const Standing round : rounds) {
    for (const auto& candidate : scan_.candidates()) {
      const auto own = scope_in_round(round, scope(), request_, *candidate, scan_.machine());
      if (own) list_devices(*candidate, *own, take);
    }
  }
}

void Selection::list_devices(Candidate& candidate, const Scope& scope, const Taker& take) {
  const Verdict verdict = vet(candidate, scope);
  if (taken_ == nullptr) note(candidate, verdict.reasons);
  for (std::uint32_t i = 0; verdict.reasons.empty() && i < verdict.devices.size(); ++i) {
    if (i < scope.first || i > scope.last) continue;
    if (taken_ == nullptr) note(candidate, verdict.devices[i].reasons, true);
    if (!verdict.devices[i].usable()) continue;
    take(candidate, verdict, i);
    if (taken_ == nullptr) taken_ = &candidate;
  }
}

void Selection::note(const Candidate& candidate, const Reasons& reasons, bool of_device) {
  for (const Reason& reason : reasons) notes_.push_back({&candidate, reason, of_device});
}

std::string Selection::line_of(const Note& note) {
  const Candidate& candidate = *note.candidate;
  if (!candidate.manifest) return concat(candidate.path, ": ", note.reason);
  return concat(candidate.manifest->name, " (", candidate.path, "): ", note.reason);
}

std::string Selection::passed_over() const {
  std::vector<std::string> lines;
  for (const Note& each : notes_) lines.push_back(line_of(each));
  return join(lines, "\n");
}

bool Selection::is_about_a_gpu(const Note& note) const {
  const std::optional<Manifest>& manifest = note.candidate->manifest;
  if (manifest && manifest->family == "cpu") return false;
  // Another build, or another vendor's plugin, may have taken the same GPU.
  if (note.candidate != taken_ && taken_->manifest->family != "cpu") return false;
  if (note.of_device) return true;
  return std::ranges::any_of(vendors(), [&](const Vendor* vendor) {
    // Of a file that could not be read, only the name is known.
    const bool is_its =
        manifest ? manifest->needs && &manifest->needs->vendor() == vendor
                 : name_of(note.candidate->path).find(vendor->name()) != std::string::npos;
    return is_its && scan_.machine().stacks.at(vendor)->has_gpu();
  });
}

std::string Selection::gpus_passed_over() const {
  if (!request_.automatic() || taken_ == nullptr) return "";
  std::vector<std::string> lines;
  for (const Note& each : notes_) {
    if (is_about_a_gpu(each)) lines.push_back(line_of(each));
  }
  return join(lines, "\n");
}

std::string Selection::failure() {
  std::vector<std::string> names;
  bool any_matches = false;
  for (const auto& candidate : scan_.candidates()) {
    if (!candidate->manifest) continue;
    any_matches = any_matches || request_.matches(*candidate);
    const std::string& name = candidate->manifest->name;
    if (std::ranges::find(names, name) == names.end()) names.push_back(name);
  }
  std::string text = "no device is usable";
  text += request_.automatic() ? ":" : concat(" for '", request_.text, "':");
  if (!any_matches) {
    text += concat(" there is no ", names.empty() ? "plugin" : "such plugin or family", " in ",
                   join(scan_.options().plugin_paths, ", "));
    if (!names.empty()) text += "; the plugins there are " + join(names, ", ");
    for (const auto& candidate : scan_.candidates()) {
      if (!request_.matches(*candidate)) note(*candidate, candidate->unread);
    }
  }
  for (const Note& each : notes_) text += "\n  " + line_of(each);
  return text;
}

}  // namespace backplane::core
