#include "loader/json.hpp"

#include <backplane/abi/error.hpp>
#include <nlohmann/json.hpp>

namespace backplane::core {

Field Field::parse(std::string_view text) {
  std::size_t members[deepest + 2] = {};
  const auto keep_in_limits = [&members](int depth, Json::parse_event_t event, Json& /*value*/) {
    if (depth > deepest) fail(BP_BAD_FILE, "JSON that is nested more than ", deepest, " deep");
    if (event == Json::parse_event_t::object_start) members[depth + 1] = 0;
    if (event == Json::parse_event_t::key && ++members[depth] > most_members) {
      fail(BP_BAD_FILE, "a JSON object of more than ", most_members, " members");
    }
    return true;
  };
  try {
    return {std::make_shared<Json>(Json::parse(text.begin(), text.end(), keep_in_limits)), ""};
  } catch (const Json::parse_error& error) {
    fail(BP_BAD_FILE, "text that stops being JSON at byte ", error.byte, " of ", text.size());
  } catch (const Json::out_of_range&) {
    fail(BP_BAD_FILE, "JSON with a number that is out of range");
  }
}

std::optional<Field> Field::find(std::string_view key) const {
  if (!value_->is_object()) reject("an object");
  for (const auto& [name, member] : value_->get_ref<const Json::object_t&>()) {
    if (name != key || member.is_null()) continue;
    return Field({value_, &member}, place_.empty() ? name : concat(place_, '.', name));
  }
  return std::nullopt;
}

Field Field::operator[](std::string_view key) const {
  std::optional<Field> member = find(key);
  if (!member) fail(BP_BAD_FILE, "no '", place_, place_.empty() ? "" : ".", key, "'");
  return std::move(*member);
}

std::vector<Field> Field::items() const {
  if (!value_->is_array()) reject("an array");
  std::vector<Field> fields;
  for (const Json& item : value_->get_ref<const Json::array_t&>()) {
    fields.push_back({{value_, &item}, concat(place_, '[', fields.size(), ']')});
  }
  return fields;
}

std::vector<std::string> Field::keys() const {
  if (!value_->is_object()) reject("an object");
  std::vector<std::string> names;
  for (const auto& member : value_->get_ref<const Json::object_t&>()) names.push_back(member.first);
  return names;
}

bool Field::flag() const {
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

std::int64_t Field::integer(std::int64_t lowest, std::int64_t highest) const {
  const bool huge = value_->is_number_unsigned() && value_->get<std::uint64_t>() > INT64_MAX;
  if (value_->is_number_integer() && !huge) {
    const auto number = value_->get<std::int64_t>();
    if (number >= lowest && number <= highest) return number;
  }
  reject(concat("a whole number from ", lowest, " to ", highest));
}

const std::string& Field::text() const {
  if (!value_->is_string()) reject("a string");
  return value_->get_ref<const std::string&>();
}

std::vector<std::string> Field::texts() const {
  std::vector<std::string> all;
  for (const Field& item : items()) all.push_back(item.text());
  return all;
}

Version Field::version() const {
  std::optional<Version> parsed = Version::parse(text());
  if (!parsed) reject("numbers with dots between");
  return std::move(*parsed);
}

void Field::reject(std::string_view expected) const {
  char shown[80];
  copy_text(value_->is_structured() ? concat("an ", value_->type_name()) : value_->dump(), shown,
            sizeof shown);
  fail(BP_BAD_FILE, &shown[0], place_.empty() ? "" : concat(" as '", place_, "'"),
       ", which is not ", expected);
}

}  // namespace backplane::core
