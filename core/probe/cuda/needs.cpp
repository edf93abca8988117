#include "probe/cuda/needs.hpp"

#include <algorithm>

#include "platform/library.hpp"
#include "probe/cuda/judge.hpp"
#include "probe/cuda/libraries.hpp"
#include "probe/cuda/vendor.hpp"

namespace backplane::core::cuda {

std::optional<GpuTarget> GpuTarget::parse(std::string_view name) {
  GpuTarget target;
  target.name = name;
  target.ptx = name.starts_with("compute_");
  if (!target.ptx && !name.starts_with("sm_")) return std::nullopt;
  name.remove_prefix(name.find('_') + 1);
  if (name.ends_with('a')) target.reach = Reach::exact;
  if (name.ends_with('f')) target.reach = Reach::family;
  if (target.reach != Reach::plain) name.remove_suffix(1);
  const std::optional<std::uint64_t> number = parse_number(name);
  if (!number || *number < 10) return std::nullopt;
  target.capability = {{*number / 10, *number % 10}};
  return target;
}

Needs Needs::read(const Field& member) {
  Needs cuda;
  cuda.toolkit = member["toolkit"].version();
  for (const Field& item : member["targets"].items()) {
    std::optional<GpuTarget> target = GpuTarget::parse(item.text());
    if (!target) item.reject("a target such as sm_90, sm_90a or compute_75");
    cuda.targets.push_back(std::move(*target));
  }
  const std::optional<Field> libraries = member.find("libraries");
  if (!libraries) return cuda;
  // A library that this release cannot probe is left to the linker and the trial.
  const std::vector<Field> items = libraries->items();
  for (const std::string_view name : vendor_library_names) {
    const auto item =
        std::ranges::find_if(items, [&](const Field& each) { return each["name"].text() == name; });
    if (item == items.end()) continue;
    cuda.libraries.push_back(
        {std::string(name), (*item)["built"].version(), (*item)["minimum"].version()});
  }
  return cuda;
}

const Vendor& Needs::vendor() const { return the_vendor; }

bool Needs::equals(const VendorNeeds& other) const {
  const auto* same = dynamic_cast<const Needs*>(&other);
  return same != nullptr && toolkit == same->toolkit && targets == same->targets &&
         libraries == same->libraries;
}

std::vector<std::string> Needs::held_libraries() const {
  std::vector<std::string> held;
  for (const LibraryNeed& need : libraries) {
    std::optional<std::string> path = loaded_library(soname_of(need.name, need.built));
    // A process has room for one cuDNN, whatever its major version.
    if (!path && need.name == "cudnn") {
      for (std::string& each : loaded_libraries()) {
        if (name_of(each).starts_with(stem_of("cudnn"))) path = std::move(each);
      }
    }
    held.push_back(path ? absolute_path(*path) : "");
  }
  return held;
}

// The process's own libraries win over ours, so each is judged again as the plugin will find it.
void Needs::load(const StackFiles& files) const {
  if (!loaded_library(driver_soname)) open_for_good(files.driver);
  for (std::size_t i = 0; i < libraries.size(); ++i) {
    const LibraryNeed& need = libraries[i];
    const std::optional<std::string> held = loaded_library(soname_of(need.name, need.built));
    const VendorLibrary found =
        identify_vendor_library(need.name, open_for_good(held.value_or(files.libraries.at(i))));
    const Reasons reasons = judge_library(*this, need, found);
    if (!reasons.empty()) throw Refusal(held ? as_clash(reasons.front()) : reasons.front());
  }
}

std::vector<std::string> Needs::parts_of(const StackFiles& files) const {
  std::vector<std::string> parts;
  for (const std::string& library : files.libraries) {
    for (std::string& part : parts_of_library(library)) parts.push_back(std::move(part));
  }
  return parts;
}

Draft Needs::describe(const StackFiles& files) const {
  std::vector<std::string> names;
  for (const GpuTarget& target : targets) names.push_back(target.name);
  std::vector<Draft> drafts;
  for (std::size_t i = 0; i < libraries.size(); ++i) {
    drafts.emplace_back()
        .set("name", libraries[i].name)
        .set("built", libraries[i].built)
        .set("minimum", libraries[i].minimum)
        .set("path", i < files.libraries.size() ? files.libraries[i] : "");
  }
  Draft draft;
  draft.set("toolkit", toolkit).set("targets", names).set("libraries", std::move(drafts));
  return draft;
}

}  // namespace backplane::core::cuda
