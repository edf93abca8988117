// Step 1: which files are candidates.
#pragma once

#include <string>
#include <vector>

namespace backplane::core {

/// The host's paths, else BACKPLANE_PLUGIN_PATH's, else `backplane/` beside the core library. They
/// are made absolute, so that a later change of directory does not move them.
std::vector<std::string> choose_plugin_paths(const std::vector<std::string>& from_host);

/// Each directory's `*.so` or `*.dll`, by name, and each path that is no readable directory as
/// itself.
std::vector<std::string> discover(const std::vector<std::string>& paths);

}  // namespace backplane::core
