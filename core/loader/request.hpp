#pragma once

#include <optional>
#include <string>

#include "loader/candidate.hpp"

namespace backplane::core {

/// "auto", a family or a plugin's name, with an optional ":index".
struct Request {
  /// Empty text means BACKPLANE_DEVICE, else "auto". Throws BP_INVALID_ARGUMENT.
  explicit Request(std::string_view given);

  bool automatic() const { return name == "auto"; }
  /// A file that could not be read matches if it may have been meant.
  bool matches(const Candidate& candidate) const;
  bool matches(std::size_t device) const { return !index || *index == device; }

  std::string text;
  std::string name;
  std::optional<std::uint32_t> index;
};

}  // namespace backplane::core
