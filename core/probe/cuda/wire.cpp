#include "probe/cuda/wire.hpp"

#include "platform/library.hpp"
#include "probe/cuda/driver.hpp"
#include "probe/cuda/libraries.hpp"

namespace backplane::core::cuda {
namespace {

constexpr std::size_t common_fields = 4;

Message encode(const Finding& finding) {
  return {std::to_string(static_cast<int>(finding.condition)), finding.path, finding.detail,
          to_string(finding.version)};
}

Message encode(const Driver& driver) {
  Message answer = encode(static_cast<const Finding&>(driver));
  answer.insert(answer.end(), {driver.release, driver.ptx_forced ? "1" : "0"});
  for (const Gpu& gpu : driver.gpus) {
    answer.insert(answer.end(),
                  {gpu.name, to_string(gpu.capability), std::to_string(gpu.memory), gpu.uuid});
  }
  return answer;
}

Message encode(const VendorLibrary& library) {
  Message answer = encode(static_cast<const Finding&>(library));
  answer.push_back(to_string(library.cuda));
  return answer;
}

Finding open(const std::string& name) {
  try {
    return {Condition::usable, open_for_good(name), "", {}};
  } catch (const LinkError& error) {
    // It is not missing if the linker complains of one of its dependencies.
    const bool absent = error.kind() == LinkError::Kind::missing_library &&
                        std::string_view(error.what()).starts_with(name + ":") && !is_file(name);
    if (absent) return {};
    return {Condition::broken, name, error.what(), {}};
  }
}

std::string text(const Message& answer, std::size_t index) {
  return index < answer.size() ? answer[index] : "";
}

Version version(const Message& answer, std::size_t index) {
  return Version::parse(text(answer, index)).value_or(Version{});
}

// A field that an answer lacks is read as empty or zero.
void decode(const Message& answer, Finding& finding) {
  const std::uint64_t condition = parse_number(text(answer, 0)).value_or(condition_names.size());
  finding = {condition < condition_names.size() ? Condition(condition) : Condition::broken,
             text(answer, 1), text(answer, 2), version(answer, 3)};
}

void decode(const Message& answer, Driver& driver) {
  decode(answer, static_cast<Finding&>(driver));
  driver.release = text(answer, common_fields);
  driver.ptx_forced = text(answer, common_fields + 1) == "1";
  for (std::size_t i = common_fields + 2; i < answer.size(); i += 4) {
    driver.gpus.push_back({answer[i], version(answer, i + 1),
                           parse_number(text(answer, i + 2)).value_or(0), text(answer, i + 3)});
  }
}

void decode(const Message& answer, VendorLibrary& library) {
  decode(answer, static_cast<Finding&>(library));
  library.cuda = version(answer, common_fields);
}

/// Loads the library in the helper, then puts the question with the file's path added.
template <class Result>
Result open_and_ask(Helper& helper, const std::string& place, Message question) {
  Result result;
  result.path = place;
  try {
    decode(helper.ask({vendor_name, "open", place}), static_cast<Finding&>(result));
    if (result.condition != Condition::usable) return result;
    question.push_back(result.path);
    decode(helper.ask(question), result);
  } catch (const Helper::Silence& silence) {
    result.condition = silence.timed_out ? Condition::hung : Condition::crashed;
    result.detail = silence.describe("while probing it");
  }
  return result;
}

}  // namespace

Driver ask_about_driver(Helper& helper) {
  const std::string place = loaded_library(driver_soname).value_or(driver_soname);
  return open_and_ask<Driver>(helper, place, {vendor_name, "driver"});
}

VendorLibrary ask_about_library(Helper& helper, std::string_view name, const std::string& place) {
  auto library =
      open_and_ask<VendorLibrary>(helper, place, {vendor_name, "library", std::string(name)});
  library.name = name;
  return library;
}

std::string ask_about_room(Helper& helper, const std::string& driver, std::uint32_t gpu) {
  try {
    return text(helper.ask({vendor_name, "room", std::to_string(gpu), driver}), 0);
  } catch (const Helper::Silence&) {
    return "";
  }
}

Message answer_question(const Message& question) {
  const std::string& kind = question.at(1);
  if (kind == "open") return encode(open(question.at(2)));
  if (kind == "driver") return encode(probe_driver(question.at(2)));
  if (kind == "library") return encode(probe_vendor_library(question.at(2), question.at(3)));
  return {probe_room(question.at(3), static_cast<int>(parse_number(question.at(2)).value()))};
}

}  // namespace backplane::core::cuda
