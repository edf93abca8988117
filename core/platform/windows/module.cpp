#include "platform/windows/module.hpp"

#include <algorithm>

#include "platform/formats/pe.hpp"
#include "platform/library.hpp"
#include "platform/windows/win32.hpp"

namespace backplane::core {
namespace {

/// A damaged DLL would otherwise put up a dialog.
class NoDialogs {
 public:
  NoDialogs() { SetThreadErrorMode(SEM_FAILCRITICALERRORS | SEM_NOOPENFILEERRORBOX, &before_); }
  NoDialogs(const NoDialogs&) = delete;
  NoDialogs& operator=(const NoDialogs&) = delete;
  ~NoDialogs() { SetThreadErrorMode(before_, nullptr); }

 private:
  DWORD before_ = 0;
};

class ModuleLoader {
 public:
  /// Null if there is no such DLL.
  Module load_by_name(const std::string& name, std::vector<std::string> directories) {
    if (find_module(name) == nullptr) {
      for (std::string& directory : linker_directories()) directories.push_back(directory);
      for (const std::string& directory : directories) {
        const std::string path = concat(directory, '/', name);
        if (is_file(path)) return load_file(path, path);
      }
    }
    Module module(LoadLibraryExW(widen(name).c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS));
    const DWORD error = GetLastError();
    if (!module && error != ERROR_MOD_NOT_FOUND) refuse_load(name, error);
    return module;
  }

  Module load_file(const std::string& path, const std::string& original) {
    // The directory of copies is no place to find anything.
    const DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS |
                         (path == original ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
    std::vector<Module> imported;
    if (find_module(path) == nullptr) imported = load_imports(path, original);
    Module module(LoadLibraryExW(system_path(path).c_str(), nullptr, search));
    if (!module) refuse_load(original, GetLastError());
    return module;
  }

 private:
  [[noreturn]] static void refuse_load(const std::string& name, DWORD error) {
    check_shortage(error, "load " + name);
    // Windows catches a fault in a DLL's constructors.
    const std::string words = error == ERROR_NOACCESS ? "an access violation as it was being loaded"
                                                      : system_message(error);
    throw LinkError(LinkError::Kind::other, concat(name, ": ", words, " (error ", error, ')'));
  }

  static std::vector<PeImport> imports_of(const std::string& path, const std::string& original) {
    try {
      return read_pe_imports(File(path));
    } catch (const Error& error) {
      throw LinkError(LinkError::Kind::other, concat(original, " is ", error.what()));
    }
  }

  std::vector<Module> load_imports(const std::string& path, const std::string& original) {
    std::vector<Module> modules;
    waiting_.emplace_back(name_of(original));
    for (const auto& [library, symbols] : imports_of(path, original)) {
      const auto is_this = [&](const std::string& each) {
        return _stricmp(each.c_str(), library.c_str()) == 0;
      };
      if (std::ranges::any_of(waiting_, is_this)) continue;  // Windows resolves a cycle.
      HMODULE module = modules.emplace_back(load_by_name(library, {directory_of(original)})).get();
      if (module == nullptr) {
        throw LinkError(LinkError::Kind::missing_library,
                        concat("no ", library, ", which ", original, " imports"));
      }
      for (const std::string& symbol : symbols) {
        if (GetProcAddress(module, symbol.c_str()) != nullptr) continue;
        throw LinkError(LinkError::Kind::missing_symbol, concat(file_of(module), " lacks ", symbol,
                                                                ", which ", original, " imports"));
      }
    }
    waiting_.pop_back();
    return modules;
  }

  NoDialogs quiet_;
  std::vector<std::string> waiting_;  ///< The DLLs whose imports are being loaded.
};

}  // namespace

Module load_module(const std::string& name, const std::string& original) {
  Module module;
  if (name_of(name) == name) {
    module = ModuleLoader().load_by_name(name, {});
  } else if (is_file(name)) {
    module = ModuleLoader().load_file(name, original.empty() ? name : original);
  }
  if (!module) throw LinkError(LinkError::Kind::missing_library, name + ": there is no such DLL");
  return module;
}

}  // namespace backplane::core
