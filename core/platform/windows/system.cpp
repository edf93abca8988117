#include "platform/system.hpp"

#include <backplane/abi/error.hpp>
#include <memory>

#include "platform/cpuid.hpp"
#include "platform/file.hpp"
#include "platform/windows/win32.hpp"

// GetVersionEx tells a program only of the releases that its manifest names.
extern "C" __declspec(dllimport) LONG NTAPI RtlGetVersion(OSVERSIONINFOW*);

namespace backplane::core {

std::string environment(const char* name) {
  const std::wstring wide = widen(name);
  return narrow(text_from([&](wchar_t* text, DWORD size) {
    return GetEnvironmentVariableW(wide.c_str(), text, size);
  }));
}

std::vector<std::string> whole_environment() {
  const std::unique_ptr<wchar_t, decltype(&FreeEnvironmentStringsW)> block(GetEnvironmentStringsW(),
                                                                           FreeEnvironmentStringsW);
  std::vector<std::string> entries;
  for (const wchar_t* entry = block.get(); entry != nullptr && *entry != 0;
       entry += std::wstring_view(entry).size() + 1) {
    entries.push_back(narrow(entry));
  }
  return entries;
}

std::string user_cache_directory() {
  const std::string local = environment("LOCALAPPDATA");
  return is_absolute(local) ? absolute_path(local) : "";
}

std::string operating_system() {
  OSVERSIONINFOW version{};
  version.dwOSVersionInfoSize = sizeof version;
  RtlGetVersion(&version);
  return concat("Windows ", version.dwMajorVersion, '.', version.dwMinorVersion, '.',
                version.dwBuildNumber);
}

std::string c_library_version() { return ""; }

// IsProcessorFeaturePresent knows only a few of the features.
Processor this_processor() { return describe_processor(ask_cpuid()); }

}  // namespace backplane::core
