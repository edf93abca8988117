#include "train/definition.hpp"

#include <algorithm>

namespace backplane::train {
namespace {

bool matches(std::string_view pattern, std::string_view name) {
  const std::size_t first = pattern.find('*');
  if (first == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, first))) return false;
  name.remove_prefix(first);
  pattern.remove_prefix(first + 1);
  for (std::size_t star = 0; (star = pattern.find('*')) != std::string_view::npos;) {
    const std::size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

bool matches(std::string_view pattern, const Weight& weight) {
  return matches(pattern, weight.name) || (!weight.alias.empty() && matches(pattern, weight.alias));
}

std::string_view without_negation(std::string_view pattern) {
  return pattern.substr(pattern.starts_with('!') ? 1 : 0);
}

[[noreturn]] void fail_to_find(std::string_view name, const std::vector<Weight>& weights) {
  constexpr std::size_t max_listed = 12;
  std::string names;
  for (std::size_t index = 0; index < std::min(weights.size(), max_listed); ++index) {
    names += concat(index > 0 ? ", " : ": ", weights[index].name);
  }
  fail(BP_INVALID_ARGUMENT, "no weight is named '", name, "'; the network has ", weights.size(),
       names, weights.size() > max_listed ? ", ..." : "");
}

}  // namespace

NamePatterns::NamePatterns(std::vector<std::string> patterns) : patterns_(std::move(patterns)) {}

bool NamePatterns::match(const Weight& weight, bool exactly) const {
  bool is_matched = false;
  for (const std::string& pattern : patterns_) {
    if (pattern.starts_with('!')) {
      is_matched = is_matched && !matches(without_negation(pattern), weight);
    } else if (!exactly || pattern.find('*') == std::string::npos) {
      is_matched = is_matched || matches(pattern, weight);
    }
  }
  return is_matched;
}

void NamePatterns::require_among(const std::vector<Weight>& weights) const {
  for (const std::string& pattern : patterns_) {
    const std::string_view name = without_negation(pattern);
    const auto fits = [&](const Weight& weight) { return matches(name, weight); };
    if (std::ranges::none_of(weights, fits)) fail_to_find(name, weights);
  }
}

std::size_t Definition::find(std::string_view name) const {
  const auto found = std::ranges::find(weights_, name, &Weight::name);
  if (found == weights_.end()) fail_to_find(name, weights_);
  return static_cast<std::size_t>(found - weights_.begin());
}

}  // namespace backplane::train
