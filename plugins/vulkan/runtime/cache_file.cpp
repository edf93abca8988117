#include "runtime/cache_file.hpp"

#include <backplane/abi/error.hpp>
#include <fstream>

#include "runtime/system.hpp"

namespace backplane::vulkan {
namespace {

constexpr std::uintmax_t max_file_bytes = 64 << 20;

/// FNV-1a.
std::uint64_t checksum(std::string_view data) {
  std::uint64_t sum = 0xCBF29CE484222325U;
  for (const char byte : data) sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100000001B3U;
  return sum;
}

}  // namespace

std::string read_cache_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  std::uint64_t expected = 0;
  if (error || bytes < sizeof expected || bytes > max_file_bytes) return "";
  std::string data(bytes - sizeof expected, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(&expected), sizeof expected);
  file.read(data.data(), static_cast<std::streamsize>(data.size()));
  return file && checksum(data) == expected ? data : "";
}

void write_cache_file(const std::filesystem::path& path, std::string_view data) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  std::filesystem::path draft = path;
  draft += concat('.', process_id(), '.', reinterpret_cast<std::uintptr_t>(data.data()));
  const std::uint64_t sum = checksum(data);
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&sum), sizeof sum);
  file.write(data.data(), static_cast<std::streamsize>(data.size()));
  file.close();
  if (file) std::filesystem::rename(draft, path, error);
  std::filesystem::remove(draft, error);
}

}  // namespace backplane::vulkan
