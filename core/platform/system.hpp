#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace backplane::core {

#if defined(_WIN32)
inline constexpr char path_list_separator = ';';
inline constexpr const char* program_suffix = ".exe";
#else
inline constexpr char path_list_separator = ':';
inline constexpr const char* program_suffix = "";
#endif

/// Empty if it is not set, or if the process runs with raised privileges.
std::string environment(const char* name);

/// Every variable, as NAME=VALUE.
std::vector<std::string> whole_environment();

/// The pieces that are not empty.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);

/// Where this user's programs keep what they can make again; empty if there is no such place.
std::string user_cache_directory();

/// As LibraryFile spells it.
const char* this_architecture();
/// Such as "Linux 6.1.0".
std::string operating_system();
/// That of glibc, such as "2.36". Empty on another system.
std::string c_library_version();

}  // namespace backplane::core
