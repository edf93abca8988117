#include "support/files.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace backplane::testing {

namespace fs = std::filesystem;

std::string build_path(std::string_view relative) {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / relative;
}

std::string source_path(std::string_view relative) {
  const fs::path built_from = BACKPLANE_SOURCE_DIRECTORY;
  return (fs::exists(built_from) ? built_from : fs::current_path()) / relative;
}

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void write_file(const std::string& path, std::string_view bytes) {
  fs::create_directories(fs::path(path).parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) throw std::runtime_error("cannot write " + path);
}

TemporaryDirectory::TemporaryDirectory() : path_(fs::temp_directory_path() / "backplane-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace backplane::testing
