#pragma once

#include <windows.h>

#include <memory>
#include <string>

namespace backplane::core {

struct FreeModule {
  void operator()(HMODULE module) const { FreeLibrary(module); }
};
using Module = std::unique_ptr<HINSTANCE__, FreeModule>;

/// Loads a DLL by its path, or by its name from linker_directories() or the system's. What it
/// imports is first looked for beside `original`, or without one beside itself.
///
/// Windows gives one error for whatever is missing at whatever depth, so this walks the import
/// tables, and its LinkError names the DLL or the symbol, and the file that wants it.
Module load_module(const std::string& name, const std::string& original);

}  // namespace backplane::core
