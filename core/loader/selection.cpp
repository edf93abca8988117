#include "loader/selection.hpp"

#include <algorithm>

#include "loader/judge.hpp"
#include "platform/system.hpp"

namespace backplane::core {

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
    return Reason{Code::shadowed,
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
  return std::ranges::any_of(scan_.candidates(), [&](const auto& candidate) {
    return candidate->manifest && request_.matches(*candidate) &&
           offer_devices(*candidate, scope, take);
  });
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
      note(candidate, {{Code::no_devices, concat("a device with index ", scope.first),
                        count == 1 ? "only index 0" : concat("indexes 0 to ", count - 1)}});
      break;
    }
    note(candidate, verdict.devices[scope.first].reasons);
    if (!verdict.devices[scope.first].usable()) continue;
    try {
      take(candidate, verdict, scope.first);
      return true;
    } catch (const Refusal& refusal) {
      note(candidate, {refusal.reason});
      break;
    } catch (const Error& error) {
      if (error.status() == BP_SHUT_DOWN) throw;
      note(candidate,
           {{Code::open_failed, concat("device ", scope.first, " to open"), error.what()}});
    }
  }
  return false;
}

void Selection::note(const Candidate& candidate, const Reasons& reasons) {
  const std::string label = candidate.manifest
                                ? concat(candidate.manifest->name, " (", candidate.path, ")")
                                : candidate.path;
  for (const Reason& reason : reasons) lines_.push_back(concat(label, ": ", reason));
}

std::string Selection::passed_over() const { return join(lines_, "\n"); }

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
  for (const std::string& line : lines_) text += "\n  " + line;
  return text;
}

}  // namespace backplane::core
