// What tests need of the system, in POSIX's words on Windows too.
#pragma once

#include <backplane/abi/path.hpp>
#include <backplane/kit/system.hpp>
#include <csignal>
#include <cstdlib>
#include <string>

#if defined(_WIN32)

#include <process.h>

/// The end of a plugin's name, and a vendor library's name.
#define SO ".dll"
#define LIBRARY(name, major) name "64_" major ".dll"

inline int setenv(const char* name, const char* value, int /*overwrite*/) {
  return _putenv_s(name, value);
}
inline int unsetenv(const char* name) { return _putenv_s(name, ""); }

#else

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define SO ".so"
#define LIBRARY(name, major) "lib" name ".so." major

#endif

namespace backplane::testing {

#if defined(_WIN32)

/// What a message says of a process that segfaulted or was killed, and of a file that is not there.
inline constexpr const char* segfault_words = "access violation";
inline constexpr const char* killed_words = "was killed";
inline constexpr const char* no_file_words = "not f";

inline void* open_library(const std::string& path) {
  return LoadLibraryExA(to_utf8(to_path(path).make_preferred()).c_str(), nullptr,
                        LOAD_WITH_ALTERED_SEARCH_PATH);
}
inline void close_library(void* library) { FreeLibrary(static_cast<HMODULE>(library)); }
inline void* find_loaded_library(const char* name) { return GetModuleHandleA(name); }
inline void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}
inline std::string library_at(const void* address) {
  HMODULE module = nullptr;
  GetModuleHandleExA(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      static_cast<const char*>(address), &module);
  char path[4096];
  return {path, GetModuleFileNameA(module, path, sizeof path)};
}

inline void segfault() { RaiseException(EXCEPTION_ACCESS_VIOLATION, 0, 0, nullptr); }
inline void kill_process(std::int64_t id) {
  HANDLE process = OpenProcess(PROCESS_TERMINATE, FALSE, static_cast<DWORD>(id));
  TerminateProcess(process, ERROR_PROCESS_ABORTED);
  CloseHandle(process);
}
inline bool process_exists(std::int64_t id) {
  HANDLE process = OpenProcess(SYNCHRONIZE, FALSE, static_cast<DWORD>(id));
  const bool runs = process != nullptr && WaitForSingleObject(process, 0) == WAIT_TIMEOUT;
  CloseHandle(process);
  return runs;
}

#else

inline constexpr const char* segfault_words = "SIGSEGV";
inline constexpr const char* killed_words = "SIGKILL";
inline constexpr const char* no_file_words = "No such file";

inline void* open_library(const std::string& path) {
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
}
inline void close_library(void* library) { dlclose(library); }
inline void* find_loaded_library(const char* name) { return dlopen(name, RTLD_NOW | RTLD_NOLOAD); }
inline void* find_symbol(void* library, const char* name) { return dlsym(library, name); }
inline std::string library_at(const void* address) {
  Dl_info library{};
  dladdr(address, &library);
  return library.dli_fname;
}

inline void segfault() { std::raise(SIGSEGV); }
inline void kill_process(std::int64_t id) { kill(static_cast<pid_t>(id), SIGKILL); }
inline bool process_exists(std::int64_t id) { return kill(static_cast<pid_t>(id), 0) == 0; }

#endif

}  // namespace backplane::testing
