#include "train/definition.hpp"

#include <fnmatch.h>

namespace backplane::train {

std::size_t Definition::find(std::string_view name) const {
  for (std::size_t index = 0; index < weights_.size(); ++index) {
    if (weights_[index].name == name) return index;
  }
  fail_to_find(name);
}

void Definition::freeze(const std::string& pattern) {
  std::string glob;
  for (const char character : pattern) {
    if (character == '[' || character == '?' || character == '\\') glob += '\\';
    glob += character;
  }
  bool matched = false;
  for (Weight& weight : weights_) {
    for (const std::string& name : {weight.name, weight.alias}) {
      if (name.empty() || ::fnmatch(glob.c_str(), name.c_str(), 0) != 0) continue;
      matched = weight.frozen = true;
    }
  }
  if (!matched) fail_to_find(pattern);
}

void Definition::fail_to_find(std::string_view name) const {
  constexpr std::size_t most_listed = 12;
  std::string names;
  for (std::size_t index = 0; index < std::min(weights_.size(), most_listed); ++index) {
    names += concat(index > 0 ? ", " : ": ", weights_[index].name);
  }
  fail(BP_INVALID_ARGUMENT, "no weight is named '", name, "'; the network has ", weights_.size(),
       names, weights_.size() > most_listed ? ", ..." : "");
}

}  // namespace backplane::train
