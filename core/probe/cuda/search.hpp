// Finding the libraries that a plugin would get.
#pragma once

#include "probe/cuda/facts.hpp"
#include "probe/cuda/needs.hpp"

namespace backplane::core::cuda {

/// Where vendor libraries are looked for. docs/loading.md gives the order.
class LibrarySearch {
 public:
  /// The host's roots come before the environment's.
  explicit LibrarySearch(const std::vector<std::string>& host_roots);

  /// One finding for each library that the plugin needs: the first that fits, else the first that
  /// is there. If all fit, the helper's process is left with just those loaded.
  std::vector<VendorLibrary> choose(Helper& helper, const StackQuery& query) const;

  /// All that `choose` would choose among. It probes nothing.
  std::vector<std::string> options(const StackQuery& query) const;

  /// The libraries that lie with the plugin, and so would go with it to another machine.
  static std::vector<VendorLibrary> bundled(Helper& helper, const StackQuery& query);

  /// Each major version of each library that is installed but is not among the `known`.
  std::vector<VendorLibrary> survey(Helper& helper, const std::vector<VendorLibrary>& known) const;

 private:
  struct Directory {
    std::string path;
    bool binding = false;  ///< A library there was put there on purpose, so it ends the search.
  };

  std::vector<Directory> directories_for(const StackQuery* query) const;
  /// Files, and last the bare soname, which stands for the system's copy.
  static std::vector<std::string> places(const std::vector<Directory>& directories,
                                         const std::string& soname);
  /// Those of the library at that position among the plugin's needs.
  static std::vector<std::string> places(const std::vector<Directory>& directories,
                                         const StackQuery& query, std::size_t position);
  static VendorLibrary other_major(Helper& helper, const std::vector<Directory>& directories,
                                   const LibraryNeed& need);

  std::vector<Directory> from_host_;
  std::vector<Directory> from_environment_;
};

}  // namespace backplane::core::cuda
