#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "loader/candidate.hpp"

namespace backplane::core {

/// "auto", a family or a plugin's name, with an optional ":index".
struct Request {
  /// Empty text means BACKPLANE_DEVICE, else "auto". Throws BP_INVALID_ARGUMENT.
  Request(std::string_view given, const std::vector<std::unique_ptr<Candidate>>& candidates);

  bool automatic() const { return name == "auto"; }
  /// A file that could not be read matches if it may have been meant.
  bool matches(const Candidate& candidate) const;

  std::string text;
  std::string name;
  std::optional<std::uint32_t> index;
  /// A plugin's name with an index is a device's id, even if a family has that name too.
  bool is_device_id = false;
};

}  // namespace backplane::core
