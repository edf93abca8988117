// A driver's pipeline cache on disk. Drivers have crashed on damaged data, so they get only what
// passes a checksum. Neither function fails: without the file, pipelines are compiled again.
#pragma once

#include <filesystem>
#include <string>

namespace backplane::vulkan {

/// Empty if the file is missing, damaged, or has grown too large.
std::string read_cache_file(const std::filesystem::path& path);

/// Other processes see the old file or the new one, whole.
void write_cache_file(const std::filesystem::path& path, std::string_view data);

}  // namespace backplane::vulkan
