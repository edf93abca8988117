#include "loader/json.hpp"

#include <backplane/abi/error.hpp>
#include <nlohmann/json.hpp>

namespace backplane::core {
namespace {

/// Before parsing, since the parser's time grows with the square of an object's members.
void check_limits(std::string_view text) {
  std::size_t members[Field::deepest + 1] = {};
  int depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      if (depth == Field::deepest) fail(BP_BAD_FILE, "JSON nested more than ", depth, " deep");
      members[++depth] = 0;
    } else if ((c == '}' || c == ']') && depth > 0) {
      --depth;
    } else if (c == ':' && depth > 0 && ++members[depth] > Field::most_members) {
      fail(BP_BAD_FILE, "a JSON object of more than ", Field::most_members, " members");
    }
  }
}

/// One step of a JSON Pointer, or null.
const Json* step(const Json& from, std::string token) {
  if (from.is_array()) {
    const std::optional<std::uint64_t> index = parse_number(token);
    return index && *index < from.size() ? &from[*index] : nullptr;
  }
  for (std::size_t at = 0; (at = token.find('~', at)) != token.npos; ++at) {
    if (token[at + 1] != '0' && token[at + 1] != '1') return nullptr;
    token.replace(at, 2, token[at + 1] == '0' ? "~" : "/");
  }
  const auto member = from.find(token);
  return member != from.end() ? &*member : nullptr;
}

}  // namespace

Field Field::parse(std::string_view text) {
  check_limits(text);
  try {
    return {std::make_shared<Json>(Json::parse(text.begin(), text.end())), ""};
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

std::optional<std::size_t> Field::length() const {
  return value_->is_array() ? std::optional(value_->size()) : std::nullopt;
}

std::optional<Field> Field::follow(std::string_view pointer) const {
  const Json* value = value_.get();
  for (std::string_view rest = pointer; !rest.empty();) {
    const std::size_t end = std::min(rest.find('/', 1), rest.size());
    value = rest[0] == '/' ? step(*value, std::string(rest.substr(1, end - 1))) : nullptr;
    if (value == nullptr) return std::nullopt;
    rest.remove_prefix(end);
  }
  return Field({value_, value}, std::string(pointer));
}

std::string Field::show() const {
  if (value_->is_null()) return "";
  if (value_->is_string()) return text();
  return value_->dump(2, ' ', false, Json::error_handler_t::replace);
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

Draft::Draft() : object_(std::make_shared<Json>(Json::value_t::object)) {}

Draft& Draft::put(std::string_view key, Json value) {
  (*object_)[std::string(key)] = std::move(value);
  return *this;
}

Draft& Draft::set(std::string_view key, std::string_view text) {
  return put(key, std::string(text));
}

Draft& Draft::set(std::string_view key, const Version& version) {
  return put(key, to_string(version));
}

Draft& Draft::set(std::string_view key, const std::vector<std::string>& texts) {
  Json array(Json::value_t::array);
  for (const std::string& text : texts) array.push_back(text);
  return put(key, std::move(array));
}

Draft& Draft::set(std::string_view key, Draft object) {
  return put(key, std::move(*object.object_));
}

Draft& Draft::set(std::string_view key, std::vector<Draft> objects) {
  Json array(Json::value_t::array);
  for (Draft& object : objects) array.push_back(std::move(*object.object_));
  return put(key, std::move(array));
}

Draft& Draft::set_flag(std::string_view key, bool flag) { return put(key, flag); }

Draft& Draft::set_or_null(std::string_view key, std::string_view text) {
  return text.empty() ? put(key, nullptr) : set(key, text);
}

Draft& Draft::set_number(std::string_view key, std::int64_t number) { return put(key, number); }

}  // namespace backplane::core
