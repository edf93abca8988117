#include <nlohmann/json.hpp>

#include "command.hpp"
#include "conformance/supervisor.hpp"
#include "platform/file.hpp"
#include "platform/terminal.hpp"
#include "text.hpp"

namespace backplane::cli {
namespace {

using conformance::Case;
using conformance::Outcome;
using conformance::Result;
using Json = nlohmann::ordered_json;

constexpr std::uint32_t max_timeout = 86400;
/// The text gives this many failures of a group in full, and names the rest.
constexpr std::size_t max_details = 2;

/// The results of some cases.
struct Tally {
  std::string name;
  std::size_t passed = 0, declined = 0, skipped = 0;
  std::vector<Result> failures = {};
  std::string first_refusal = {};

  void add(const Result& result) {
    if (result.outcome == Outcome::passed) ++passed;
    if (result.outcome == Outcome::skipped) ++skipped;
    if (result.outcome == Outcome::failed) failures.push_back(result);
    if (result.outcome == Outcome::declined && declined++ == 0) first_refusal = result.message;
  }

  std::string summary() const {
    std::string text = concat(passed, " passed");
    if (!failures.empty()) text += concat(", ", failures.size(), " failed");
    if (declined > 0) text += concat(", ", declined, " declined");
    if (skipped > 0) text += concat(", ", skipped, " skipped");
    return text;
  }

  Json counts() const {
    return {{"passed", passed},
            {"failed", failures.size()},
            {"declined", declined},
            {"skipped", skipped}};
  }
};

void print_indented(const std::string& text, const char* margin) {
  std::string lines = margin;
  for (const char letter : printable_lines(text)) {
    lines += letter;
    if (letter == '\n') lines += margin;
  }
  std::puts(lines.c_str());
}

void print_group(const Tally& group) {
  if (group.passed == 0 && group.failures.empty()) return;
  std::printf("%-4s  %-18s %s\n", group.failures.empty() ? "ok" : "FAIL", group.name.c_str(),
              group.summary().c_str());
  std::string others;
  for (std::size_t i = 0; i < group.failures.size(); ++i) {
    const Result& failure = group.failures[i];
    if (i >= max_details && group.name != "lifecycle") {
      others += failure.name.substr(group.name.size()).replace(0, 1, " ");
      continue;
    }
    print_indented(failure.name + (failure.stage.empty() ? "" : ", during ") + failure.stage, "  ");
    print_indented(failure.message, "    ");
    if (!failure.graph.empty()) print_indented(failure.graph, "    | ");
  }
  if (!others.empty()) print_indented("also failed:" + others, "  ");
  std::fflush(stdout);
}

void print_ending(const std::vector<Tally>& groups, const Tally& all) {
  std::string declined;
  for (const Tally& group : groups) {
    if (group.declined > 0 && group.passed == 0 && group.failures.empty()) {
      declined += " " + group.name;
    }
  }
  if (!declined.empty()) std::printf("declined:%s\n", declined.c_str());
  std::printf("\n%s: %s\n", printable(all.name).c_str(), all.summary().c_str());
  if (!all.failures.empty()) {
    std::printf("To run one case again, add --only %s\n", all.failures[0].name.c_str());
  }
}

class Check final : public Command {
  std::vector<Parameter> parameters() override {
    return {
        {"plugin", &plugin_, "FILE", "The plugin's file", true},
        {"--only", &patterns_, "PATTERN", "Cases to run, such as conv or '*/float16'; repeatable"},
        {"--seed", &seed_, "N", "Draw other shapes, values and graphs (default: 0)"},
        {"--timeout", &timeout_, "SECONDS", "When a step counts as hung (default: 60)"},
        {"--json", &json_, "", "Print the report, with every failure in full, as JSON"},
    };
  }

  int run(const SharedOptions& shared) override {
    if (timeout_ == 0 || timeout_ > max_timeout) {
      throw UsageError(concat("--timeout must be from 1 to ", max_timeout, " seconds"));
    }
    const std::vector<Case> cases = chosen_cases();
    const conformance::Target target = target_of(shared);

    std::vector<Tally> groups;
    Tally all{plugin_};
    const auto record = [&](const Result& result) {
      const std::string group = conformance::group_of(result.name);
      if (groups.empty() || groups.back().name != group) {
        if (!groups.empty() && !json_) print_group(groups.back());
        groups.push_back({group});
      }
      groups.back().add(result);
      all.add(result);
    };
    const std::string device = run_cases(target, cases, std::chrono::seconds(timeout_), record);

    if (json_) {
      print_json(report(target, device, groups, all));
    } else {
      print_group(groups.back());
      if (!device.empty()) all.name = device;
      print_ending(groups, all);
    }
    return all.failures.empty() ? 0 : 1;
  }

  conformance::Target target_of(const SharedOptions& shared) const {
    if (!core::is_file(plugin_)) {
      fail(BP_BAD_FILE, "'", plugin_, "' is not a file; give the path of a plugin, such as ",
           "lib/backplane/libbackplane_cpu_generic.so");
    }
    conformance::Target target{shared.runtime, shared.device.empty() ? "auto" : shared.device,
                               shared.device_options};
    target.runtime.plugin_paths = {core::absolute_path(plugin_)};
    // The trial is a case of its own, so that a plugin that fails it still gets a full report.
    target.runtime.skip_trials = true;
    return target;
  }

  std::vector<Case> chosen_cases() const {
    std::vector<Case> cases = conformance::all_cases(seed_);
    if (patterns_.empty()) return cases;
    const auto matches = [](const std::string& pattern, const Case& each) {
      return core::matches_leading_part(pattern, each.name);
    };
    for (const std::string& pattern : patterns_) {
      if (std::ranges::none_of(cases, [&](const Case& each) { return matches(pattern, each); })) {
        throw UsageError(concat("--only '", pattern, "' matches no case; names look like ",
                                "conv/float32/7, graph_conv/precision_f16/0 and lifecycle/reload"));
      }
    }
    std::erase_if(cases, [&](const Case& each) {
      return std::ranges::none_of(patterns_, [&](const auto& one) { return matches(one, each); });
    });
    return cases;
  }

  Json report(const conformance::Target& target, const std::string& device,
              const std::vector<Tally>& groups, const Tally& all) const {
    Json json{{"schema", 1},
              {"file", target.runtime.plugin_paths[0]},
              {"device", device.empty() ? Json() : Json(device)},
              {"seed", seed_}};
    json.update(all.counts());
    for (const Tally& group : groups) {
      Json entry{{"name", group.name}};
      entry.update(group.counts());
      if (group.declined > 0) entry["reason"] = group.first_refusal;
      json["groups"].push_back(entry);
    }
    json["failures"] = Json::array();
    for (const Result& failure : all.failures) {
      json["failures"].push_back({{"case", failure.name},
                                  {"stage", failure.stage},
                                  {"message", failure.message},
                                  {"graph", failure.graph}});
    }
    return json;
  }

  std::string plugin_;
  std::vector<std::string> patterns_;
  std::uint64_t seed_ = 0;
  std::uint32_t timeout_ = 60;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_check() { return std::make_unique<Check>(); }

}  // namespace backplane::cli
