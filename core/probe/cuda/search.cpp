#include "probe/cuda/search.hpp"

#include <algorithm>

#include "platform/library.hpp"
#include "probe/cuda/judge.hpp"
#include "probe/cuda/libraries.hpp"
#include "probe/cuda/wire.hpp"

namespace backplane::core::cuda {
namespace {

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
    const StackQuery* query) const {
  std::vector<Directory> all = from_host_;
  all.insert(all.end(), from_environment_.begin(), from_environment_.end());
  if (query == nullptr) return all;
  const std::string origin = directory_of(query->path);
  auto front = all.begin();
  for (std::string& path : bundle_directories(query->file, origin)) {
    front = all.insert(front, {std::move(path), true}) + 1;
  }
  for (std::string& path : linker_directories(query->file, origin)) {
    if (is_absolute(path)) all.push_back({std::move(path)});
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

std::vector<std::string> LibrarySearch::places(const std::vector<Directory>& directories,
                                               const StackQuery& query, std::size_t position) {
  if (!query.held[position].empty()) return {query.held[position]};
  const LibraryNeed& need = static_cast<const Needs&>(query.needs).libraries[position];
  return places(directories, soname_of(need.name, need.built));
}

std::vector<std::string> LibrarySearch::options(const StackQuery& query) const {
  const std::vector<Directory> directories = directories_for(&query);
  std::vector<std::string> all;
  for (std::size_t i = 0; i < query.held.size(); ++i) {
    for (std::string& place : places(directories, query, i)) all.push_back(std::move(place));
  }
  return all;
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

std::vector<VendorLibrary> LibrarySearch::choose(Helper& helper, const StackQuery& query) const {
  const Needs& cuda = static_cast<const Needs&>(query.needs);
  const std::vector<Directory> directories = directories_for(&query);
  std::vector<VendorLibrary> chosen;
  for (const LibraryNeed& need : cuda.libraries) {
    std::vector<std::string> options = places(directories, query, chosen.size());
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

std::vector<VendorLibrary> LibrarySearch::bundled(Helper& helper, const StackQuery& query) {
  const auto directories = bundle_directories(query.file, directory_of(query.path));
  std::vector<VendorLibrary> found;
  for (const LibraryNeed& need : static_cast<const Needs&>(query.needs).libraries) {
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

}  // namespace backplane::core::cuda
