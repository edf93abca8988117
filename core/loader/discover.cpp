#include "loader/discover.hpp"

#include <algorithm>

#include "platform/library.hpp"
#include "platform/system.hpp"

namespace backplane::core {

std::vector<std::string> choose_plugin_paths(const std::vector<std::string>& from_host) {
  std::vector<std::string> given = from_host;
  if (given.empty()) given = split(environment("BACKPLANE_PLUGIN_PATH"), path_list_separator);
  if (given.empty()) return {core_directory() + "/backplane"};
  std::vector<std::string> paths;
  for (const std::string& entry : given) {
    if (entry.empty()) fail(BP_INVALID_ARGUMENT, "a plugin path is empty");
    std::string path = absolute_path(entry);
    if (std::ranges::find(paths, path) == paths.end()) paths.push_back(std::move(path));
  }
  return paths;
}

std::vector<std::string> discover(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    const auto names = list_directory(path);
    if (!names) {
      files.push_back(path);
      continue;
    }
    for (const std::string& name : *names) {
      if (name.ends_with(library_suffix)) files.push_back(concat(path, '/', name));
    }
  }
  return files;
}

}  // namespace backplane::core
