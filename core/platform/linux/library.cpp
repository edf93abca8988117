#include "platform/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "platform/linux/elf.hpp"
#include "platform/posix/dialect.hpp"
#include "platform/system.hpp"

namespace backplane::core {
namespace {

std::vector<std::string> loaded_libraries_where(bool (*wanted)(const dl_phdr_info&)) {
  std::vector<std::string> paths;
  auto visit = [&](const dl_phdr_info& library) {
    const auto add = [&] {
      if (wanted(library)) paths.emplace_back(library.dlpi_name);
    };
    return capture_status(add, [](const char*) {});
  };
  const auto call = [](dl_phdr_info* library, std::size_t /*size*/, void* visitor) {
    return (*static_cast<decltype(visit)*>(visitor))(*library);
  };
  if (dl_iterate_phdr(call, &visit) != BP_OK) throw std::bad_alloc();
  return paths;
}

}  // namespace

std::string path_of_library(void* handle) {
  const link_map* map = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

std::vector<std::string> loaded_libraries() {
  return loaded_libraries_where([](const dl_phdr_info&) { return true; });
}

std::vector<std::string> libraries_with_executable_stack() {
  return loaded_libraries_where([](const dl_phdr_info& library) {
    return asks_for_executable_stack({library.dlpi_phdr, library.dlpi_phnum});
  });
}

std::vector<std::string> linker_directories() { return split(environment("LD_LIBRARY_PATH"), ':'); }

std::vector<std::string> linker_directories(const LibraryFile& file, const std::string& origin) {
  std::vector<std::string> own = split(file.search_path, ':');
  for (std::string& entry : own) entry = fill_in_origin(entry, origin);
  std::vector<std::string> all = linker_directories();
  all.insert(file.search_path_first ? all.begin() : all.end(), own.begin(), own.end());
  return all;
}

std::vector<std::string> linker_settings() { return {"/etc/ld.so.cache", "/etc/ld.so.preload"}; }

std::vector<std::string> bundle_directories(const LibraryFile& file, const std::string& origin) {
  std::vector<std::string> directories{origin};
  for (const std::string& entry : split(file.search_path, ':')) {
    std::string directory = fill_in_origin(entry, origin);
    if (directory != entry) directories.push_back(std::move(directory));
  }
  return directories;
}

}  // namespace backplane::core
