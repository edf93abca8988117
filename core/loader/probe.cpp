#include "loader/probe.hpp"

#include <algorithm>

#include "loader/judge.hpp"
#include "platform/library.hpp"
#include "probe/vendor_libraries.hpp"
#include "probe/wire.hpp"

namespace backplane::core {
namespace {

/// Loads the library in the helper, then puts the question with the file's path added.
template <class Result>
Result examine(Helper& helper, const std::string& place, Message question) {
  Result result;
  result.path = place;
  try {
    decode(helper.ask({"open", place}), static_cast<Finding&>(result));
    if (result.condition != Condition::usable) return result;
    question.push_back(result.path);
    decode(helper.ask(question), result);
  } catch (const Helper::Silence& silence) {
    result.condition = silence.timed_out ? Condition::hung : Condition::crashed;
    result.detail = silence.describe("while probing it");
  }
  return result;
}

VendorLibrary ask_about_library(Helper& helper, std::string_view name, const std::string& place) {
  auto library = examine<VendorLibrary>(helper, place, {"library", std::string(name)});
  library.name = name;
  return library;
}

/// The sonames of a library's releases, from the next one back to those of CUDA 10 or so.
std::vector<std::pair<std::uint64_t, std::string>> releases_of(std::string_view name) {
  const std::uint64_t newest = name == "cudnn" ? 10 : 14;
  std::vector<std::pair<std::uint64_t, std::string>> releases;
  for (std::uint64_t major = newest; major + 5 > newest; --major) {
    releases.emplace_back(major, soname_of(name, {{major, 2}}));
  }
  return releases;
}

}  // namespace

Driver ask_about_driver(Helper& helper) {
  return examine<Driver>(helper, loaded_library(driver_soname).value_or(driver_soname), {"driver"});
}

std::vector<std::string> held_libraries(const CudaNeeds& cuda) {
  std::vector<std::string> held;
  for (const LibraryNeed& need : cuda.libraries) {
    std::optional<std::string> path = loaded_library(soname_of(need.name, need.built));
    // A process has room for one cuDNN, whatever its major version.
    if (!path && need.name == "cudnn") {
      for (std::string& each : loaded_libraries()) {
        if (name_of(each).starts_with("libcudnn.so")) path = std::move(each);
      }
    }
    held.push_back(path ? absolute_path(*path) : "");
  }
  return held;
}

LibrarySearch::LibrarySearch(const std::vector<std::string>& host_roots) {
  for (const std::string& root : host_roots) {
    for (std::string& path : vendor_directories(root)) from_host_.push_back({std::move(path)});
  }
  for (std::string& path : linker_directories()) {
    from_environment_.push_back({std::move(path), true});
  }
  for (const std::string& root : environment_roots()) {
    for (std::string& path : vendor_directories(root)) {
      from_environment_.push_back({std::move(path)});
    }
  }
}

std::vector<LibrarySearch::Directory> LibrarySearch::directories_for(
    const Candidate* candidate) const {
  std::vector<Directory> all = from_host_;
  all.insert(all.end(), from_environment_.begin(), from_environment_.end());
  if (candidate == nullptr) return all;
  const std::string origin = directory_of(candidate->path);
  auto front = all.begin();
  for (std::string& path : bundle_directories(candidate->file, origin)) {
    front = all.insert(front, {std::move(path), true}) + 1;
  }
  for (std::string& path : linker_directories(candidate->file, origin)) {
    if (path.starts_with('/')) all.push_back({std::move(path)});
  }
  return all;
}

std::vector<std::string> LibrarySearch::places(const std::vector<Directory>& directories,
                                               const std::string& soname) {
  std::vector<std::string> found;
  std::vector<FileIdentity> seen;
  for (const Directory& directory : directories) {
    const std::string path = concat(directory.path, '/', soname);
    const std::optional<FileIdentity> identity = identify(path);
    if (!identity) continue;
    if (std::ranges::find(seen, *identity) == seen.end()) found.push_back(absolute_path(path));
    seen.push_back(*identity);
    if (directory.binding) return found;
  }
  found.push_back(soname);
  return found;
}

VendorLibrary LibrarySearch::other_major(Helper& helper, const std::vector<Directory>& directories,
                                         const LibraryNeed& need) {
  VendorLibrary found;
  found.name = need.name;
  for (const auto& [major, soname] : releases_of(need.name)) {
    if (major == need.built.major()) continue;
    found = ask_about_library(helper, need.name, places(directories, soname).front());
    if (found.condition != Condition::missing) break;
  }
  return found;
}

std::vector<VendorLibrary> LibrarySearch::choose(Helper& helper, const Candidate& candidate,
                                                 const std::vector<std::string>& held) const {
  const CudaNeeds& cuda = *candidate.manifest->cuda;
  const std::vector<Directory> directories = directories_for(&candidate);
  std::vector<VendorLibrary> chosen;
  for (const LibraryNeed& need : cuda.libraries) {
    std::vector<std::string> options = {held[chosen.size()]};
    if (options[0].empty()) options = places(directories, soname_of(need.name, need.built));
    // A library stays in the process that probed it, so each further one takes a fresh process.
    if (helper.in_process()) options.resize(1);
    std::optional<VendorLibrary> best;
    for (const std::string& place : options) {
      if (best) {
        helper.dismiss();
        for (const VendorLibrary& earlier : chosen) {
          if (earlier.condition != Condition::usable) continue;
          ask_about_library(helper, earlier.name, earlier.path);
        }
      }
      VendorLibrary found = ask_about_library(helper, need.name, place);
      const bool fits = judge_library(cuda, need, found).empty();
      if (fits || !best) best = std::move(found);
      if (fits) break;
    }
    if (best->condition == Condition::missing && !helper.in_process()) {
      best = other_major(helper, directories, need);
    }
    chosen.push_back(std::move(*best));
  }
  return chosen;
}

std::vector<VendorLibrary> LibrarySearch::bundled(Helper& helper, const Candidate& candidate) {
  const auto directories = bundle_directories(candidate.file, directory_of(candidate.path));
  std::vector<VendorLibrary> found;
  for (const LibraryNeed& need : candidate.manifest->cuda->libraries) {
    for (const std::string& directory : directories) {
      const std::string path = concat(directory, '/', soname_of(need.name, need.built));
      if (!is_file(path)) continue;
      found.push_back(ask_about_library(helper, need.name, path));
      break;
    }
  }
  return found;
}

std::vector<VendorLibrary> LibrarySearch::survey(Helper& helper,
                                                 const std::vector<VendorLibrary>& known) const {
  std::vector<VendorLibrary> others;
  const std::vector<Directory> directories = directories_for(nullptr);
  for (const std::string_view name : vendor_library_names) {
    for (const auto& release : releases_of(name)) {
      const auto is_this = [&](const VendorLibrary& library) {
        return name_of(library.path) == release.second;
      };
      if (std::ranges::any_of(known, is_this)) continue;
      VendorLibrary found =
          ask_about_library(helper, name, places(directories, release.second).front());
      if (found.condition != Condition::missing) others.push_back(std::move(found));
    }
  }
  return others;
}

}  // namespace backplane::core
