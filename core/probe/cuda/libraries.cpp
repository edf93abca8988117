#include "probe/cuda/libraries.hpp"

#include <algorithm>

#include "platform/library.hpp"
#include "platform/resources.hpp"
#include "platform/system.hpp"

namespace backplane::core::cuda {
namespace {

/// From version 9, libcudnn only dispatches to parts that it opens by name at their first use.
class CudnnParts {
 public:
  explicit CudnnParts(const std::string& dispatcher)
      : dispatcher_(dispatcher), graph_only_(environment("CUDNN_LIB_CONFIG") == "GRAPH_JIT_ONLY") {
    const std::string_view name = name_of(dispatcher);
    const std::string stem = stem_of("cudnn");
    if (!name.starts_with(stem)) return;
    const std::string_view rest = name.substr(stem.size());
    major_ = parse_number(rest.substr(0, rest.find('.'))).value_or(0);
    if (major_ < 9) return;
    // Each after those that it links.
    parts_ = {"graph", "engines_runtime_compiled"};
    if (!graph_only_) {
      parts_.insert(parts_.end(), {"ops", "cnn", "adv", "engines_precompiled", "heuristic"});
    }
  }

  /// Loads them first where the dispatcher would not find them, or would find others.
  void load_if_needed() const {
    if (cudnn_finds_its_parts && !is_overshadowed()) return;
    for (const std::string& part : parts_) {
      const std::string own = sibling(part);
      if (own.empty() && part == "graph") return;  // The others link it, and `check` names it.
      if (!own.empty() && !is_loaded(soname(part).c_str())) open_for_good(own);
    }
  }

  std::vector<std::string> files() const {
    std::vector<std::string> paths;
    for (const std::string& part : parts_) paths.push_back(sibling(part));
    return paths;
  }

  /// False if the dispatcher must not be asked anything more, because it would abort.
  bool check(const Library& library, VendorLibrary& found) const {
    std::vector<std::string> absent;
    for (const std::string& part : parts_) {
      if (sibling(part).empty()) absent.push_back(soname(part));
    }
    if (!absent.empty()) {
      blame(found, Condition::incomplete, concat(join(absent, ", "), " is not beside it"));
    }
    if (parts_.empty() || graph_only_) return absent.empty();
    if (!cudnn_finds_its_parts && !absent.empty()) return false;

    // Only the check of `ops` survives the absence of `graph`, so it comes first.
    for (const auto& [part, symbol] : {std::pair{"ops", "cudnnOpsVersionCheck"},
                                       {"graph", "cudnnGraphVersionCheck"},
                                       {"cnn", "cudnnCnnVersionCheck"},
                                       {"adv", "cudnnAdvVersionCheck"}}) {
      constexpr int version_mismatch = 1002;
      auto* version_check = library.find<int()>(symbol);
      const int status = version_check != nullptr ? version_check() : 0;
      if (status == version_mismatch) {
        blame(found, Condition::mixed,
              concat(in_use(part), " and ", in_use("graph"), " are of different versions"));
      } else if (status != 0) {
        // A check also fails for want of a context on the GPU, which is for the trial to judge.
        const std::string why = why_unloadable(part, status);
        if (why.empty()) continue;
        blame(found, Condition::incomplete, why);
        return false;
      }
    }
    return true;
  }

  /// Finds parts that the version checks do not cover, or that only happen to pass them.
  void check_origins(VendorLibrary& found) const {
    for (const std::string& part : parts_) {
      const std::string used = in_use(part);
      const std::string file = real_path(used);
      const std::size_t suffix = file.rfind(".so.");
      const auto named = suffix == file.npos ? std::nullopt : Version::parse(&file[suffix + 4]);
      const bool numbered = named && named->numbers.size() >= 3;
      if (numbered ? *named != found.version : identify(used) != identify(sibling(part))) {
        blame(found, Condition::mixed,
              concat("its part ", soname(part), " would be ", file, ", of another installation"));
      }
    }
  }

 private:
  /// A whole other installation on the linker's path would lend its parts to this dispatcher.
  bool is_overshadowed() const {
    for (const std::string& directory : linker_directories()) {
      const auto other = identify(concat(directory, "/", soname_of("cudnn", {{major_}})));
      if (other) return other != identify(dispatcher_);
    }
    return false;
  }

  /// The first fault is the cause of the later ones.
  static void blame(VendorLibrary& found, Condition condition, const std::string& detail) {
    if (found.condition != Condition::usable) return;
    found.condition = condition;
    found.detail = detail;
  }

  std::string soname(const std::string& part) const {
    return soname_of("cudnn_" + part, {{major_}});
  }

  std::string sibling(const std::string& part) const {
    std::string path = concat(directory_of(dispatcher_), "/", soname(part));
    return is_file(path) ? path : "";
  }

  /// The file that the dispatcher has taken, or will take.
  std::string in_use(const std::string& part) const {
    const std::string stem = stem_of("cudnn_" + part);
    for (const std::string& path : loaded_libraries()) {
      if (name_of(path).starts_with(stem)) return path;
    }
    for (const std::string& directory : linker_directories()) {
      std::string path = concat(directory, "/", soname(part));
      if (is_file(path)) return path;
    }
    return sibling(part);
  }

  std::string why_unloadable(const std::string& part, int status) const {
    try {
      for (const std::string& each : {std::string("graph"), part}) {
        if (const std::string path = in_use(each); !path.empty()) open_for_good(path);
      }
    } catch (const LinkError& error) {
      return error.what();
    }
    constexpr int loading_failed = 1008;
    constexpr int unavailable = 3009;
    if (status != loading_failed && status != unavailable) return "";
    return concat("the check of ", soname(part), " gave status ", status);
  }

  std::string dispatcher_;
  bool graph_only_;
  std::uint64_t major_ = 0;
  std::vector<std::string> parts_;
};

template <class Function>
Function* required(const Library& library, const std::string& symbol) {
  auto* function = library.find<Function>(symbol.c_str());
  if (function == nullptr) fail(BP_FAILED, "it has no function ", symbol);
  return function;
}

void read_versions(const Library& library, VendorLibrary& found) {
  if (found.name == "cudart") {
    unsigned encoded = 0;
    required<int(unsigned*)>(library, "cudaRuntimeGetVersion")(&encoded);
    found.version = found.cuda = decode_version(encoded);
    return;
  }
  if (found.name == "cublas") {
    for (int property = 0; property < 3; ++property) {
      unsigned number = 0;
      required<int(int, unsigned*)>(library, "cublasGetProperty")(property, &number);
      found.version.numbers.push_back(number);
    }
  } else {
    // Before version 9, cuDNN gave the minor number one digit.
    const std::size_t encoded = required<std::size_t()>(library, found.name + "GetVersion")();
    const std::size_t unit = encoded < 10000 ? 1000 : 10000;
    found.version = {{encoded / unit, encoded % unit / 100, encoded % 100}};
  }
  if (auto* built_with = library.find<std::size_t()>((found.name + "GetCudartVersion").c_str())) {
    found.cuda = decode_version(built_with());
  }
}

template <class Questions>
VendorLibrary examine(std::string_view name, const std::string& path, Questions&& ask) {
  const Library library(path, Library::Stay::for_good);
  const FloatModeKeeper keeper;
  VendorLibrary found;
  found.name = name;
  found.path = path;
  found.condition = Condition::usable;
  try {
    ask(library, found);
  } catch (const Error& error) {
    found.condition = Condition::broken;
    found.detail = error.what();
  }
  return found;
}

std::vector<std::string> entries_of(const std::string& directory) {
  return list_directory(directory).value_or(std::vector<std::string>());
}

}  // namespace

std::string open_for_good(const std::string& path_or_soname) {
  std::string path = absolute_path(Library(path_or_soname, Library::Stay::for_good).path());
  CudnnParts(path).load_if_needed();
  return path;
}

std::vector<std::string> parts_of_library(const std::string& path) {
  return CudnnParts(path).files();
}

VendorLibrary probe_vendor_library(std::string_view name, const std::string& path) {
  return examine(name, path, [&](const Library& library, VendorLibrary& found) {
    const CudnnParts parts(path);
    if (!parts.check(library, found)) return;
    read_versions(library, found);
    parts.check_origins(found);
  });
}

VendorLibrary identify_vendor_library(std::string_view name, const std::string& path) {
  return examine(name, path, read_versions);
}

std::vector<std::string> vendor_directories(const std::string& root) {
  std::vector<std::string> directories{root};
  const auto add_folders = [&](const std::string& parent) {
    for (const char* folder : library_folders) directories.push_back(concat(parent, '/', folder));
  };
  add_folders(root);
  std::vector<std::string> packages{root, root + "/Lib/site-packages"};
  for (const std::string& entry : entries_of(root + "/lib")) {
    if (entry.starts_with("python")) {
      packages.push_back(concat(root, "/lib/", entry, "/site-packages"));
    }
  }
  for (const std::string& site : packages) {
    for (const std::string& package : entries_of(site + "/nvidia")) {
      add_folders(concat(site, "/nvidia/", package));
    }
  }
  return directories;
}

std::vector<std::string> environment_roots() {
  std::vector<std::string> roots;
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "CUDA_HOME", "CUDA_PATH"}) {
    for (std::string& root : split(environment(name), path_list_separator)) {
      // A relative entry, as PYTHONPATH often has, would load code from the working directory.
      if (is_absolute(root)) roots.push_back(std::move(root));
    }
  }
  return roots;
}

}  // namespace backplane::core::cuda
