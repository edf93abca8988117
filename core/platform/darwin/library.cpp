#include "platform/library.hpp"

#include <dlfcn.h>
#include <mach-o/dyld.h>

#include "platform/formats/mach_o.hpp"
#include "platform/posix/dialect.hpp"
#include "platform/system.hpp"

namespace backplane::core {
namespace {

std::string fill_in_loader_path(std::string text, const std::string& origin) {
  constexpr std::string_view token = "@loader_path";
  for (std::size_t at = 0; (at = text.find(token, at)) != text.npos; at += origin.size()) {
    text.replace(at, token.size(), origin);
  }
  return text;
}

}  // namespace

// Plugins are bundles, which CMake names so.
const char* const library_suffix = ".so";
const char* const library_format = "Mach-O";

LibraryFile read_library_file(const ByteSource& source) {
  return read_mach_o_file(source, this_architecture());
}

LibraryFile LibraryFile::with_origin(const std::string& origin) const {
  LibraryFile file = *this;
  file.search_path = fill_in_loader_path(search_path, origin);
  for (std::string& name : file.needed) name = fill_in_loader_path(name, origin);
  return file;
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  for (std::uint32_t i = 0; const char* path = _dyld_get_image_name(i); ++i) paths.push_back(path);
  return paths;
}

// dyld has no call for this. The lowest bit of a handle is a flag.
std::string path_of_library(void* handle) {
  for (const std::string& path : loaded_libraries()) {
    void* other = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD);
    if (other == nullptr) continue;
    dlclose(other);
    const auto bits = [](void* each) { return reinterpret_cast<std::uintptr_t>(each) | 1U; };
    if (bits(other) == bits(handle)) return path;
  }
  return "";
}

std::vector<std::string> libraries_with_executable_stack() { return {}; }

std::vector<std::string> linker_directories() {
  return split(environment("DYLD_LIBRARY_PATH"), ':');
}

std::vector<std::string> linker_directories(const LibraryFile& file, const std::string& origin) {
  std::vector<std::string> all = linker_directories();
  for (std::string& own : split(file.with_origin(origin).search_path, ':')) all.push_back(own);
  return all;
}

std::vector<std::string> linker_settings() { return {}; }

std::vector<std::string> bundle_directories(const LibraryFile& /*file*/,
                                            const std::string& origin) {
  return {origin};
}

}  // namespace backplane::core
