#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "probe/version.hpp"

namespace backplane::core {

using Json = nlohmann::ordered_json;

/// One place in a JSON document from a file. Whatever is not as asked throws BP_BAD_FILE, with a
/// message that names the place and completes "found ...".
class Field {
 public:
  static constexpr int deepest = 16;
  static constexpr std::size_t most_members = 256;

  static Field parse(std::string_view text);

  /// A member that is null counts as absent.
  std::optional<Field> find(std::string_view key) const;
  Field operator[](std::string_view key) const;
  std::vector<Field> items() const;
  std::vector<std::string> keys() const;

  bool flag() const;
  std::int64_t integer(std::int64_t lowest = 0, std::int64_t highest = INT64_MAX) const;
  const std::string& text() const;
  std::vector<std::string> texts() const;
  Version version() const;

  [[noreturn]] void reject(std::string_view expected) const;

 private:
  Field(std::shared_ptr<const Json> value, std::string place)
      : value_(std::move(value)), place_(std::move(place)) {}

  std::shared_ptr<const Json> value_;  ///< Shares ownership of the whole document.
  std::string place_;
};

}  // namespace backplane::core
