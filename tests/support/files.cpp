#include "support/files.hpp"

#include <backplane/abi/path.hpp>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <random>
#include <sstream>
#include <vector>

namespace backplane::testing {

namespace fs = std::filesystem;

namespace {

constexpr const char* lent_variable = "BACKPLANE_TEST_DIRECTORIES";

/// No test, and no program that one starts, may read or write the user's own records of trials.
[[maybe_unused]] const int without_trial_cache = setenv("BACKPLANE_NO_TRIAL_CACHE", "1", 1);

std::mutex directories_mutex;
std::vector<std::string> directories;

std::string take_lent_directory() {
  std::string lent = kit::environment_variable(lent_variable);
  std::string first = lent.substr(0, lent.find('|'));
  if (!first.empty()) setenv(lent_variable, lent.erase(0, first.size() + 1).c_str(), 1);
  return first;
}

}  // namespace

std::string this_program() {
#if defined(__linux__)
  return fs::read_symlink("/proc/self/exe");
#else
  return fs::canonical(library_at(&lent_variable)).generic_string();
#endif
}

std::string build_path(std::string_view relative) {
  const fs::path root = fs::path(this_program()).parent_path().parent_path();
  fs::path path = relative;
#if defined(_WIN32)
  if (relative.starts_with("lib/")) path = fs::path("bin") / relative.substr(4);
  if (path.extension() == ".so") path.replace_extension(SO);
  const fs::path program = (root / "bin" / path.filename()).concat(".exe");
  if (!relative.ends_with("lib/backplane") && fs::exists(program)) return program.generic_string();
#endif
  return (root / path).generic_string();
}

std::string source_path(std::string_view relative) {
  const fs::path built_from = BACKPLANE_SOURCE_DIRECTORY;
  return ((fs::exists(built_from) ? built_from : fs::current_path()) / relative).generic_string();
}

std::string read_file(const std::string& path) {
  const std::ifstream file(to_path(path), std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

void write_file(const std::string& path, std::string_view bytes) {
  fs::create_directories(to_path(path).parent_path());
  std::ofstream file(to_path(path), std::ios::binary);
  if (!(file << bytes << std::flush)) throw std::runtime_error("cannot write " + path);
}

TemporaryDirectory::TemporaryDirectory() : path_(take_lent_directory()) {
  while (path_.empty()) {
    const fs::path fresh =
        fs::canonical(fs::temp_directory_path()) / concat("backplane-", std::random_device()());
    if (fs::create_directory(fresh)) path_ = fresh.generic_string();
  }
  const std::lock_guard lock(directories_mutex);
  directories.push_back(path_);
}

std::string TemporaryDirectory::lend_all() {
  const std::lock_guard lock(directories_mutex);
  std::string setting = concat(lent_variable, '=');
  for (const std::string& directory : directories) setting += directory + '|';
  return setting;
}

TemporaryDirectory::~TemporaryDirectory() {
  {
    const std::lock_guard lock(directories_mutex);
    std::erase(directories, path_);
  }
  std::error_code ignored;
  fs::remove_all(to_path(path_), ignored);
}

}  // namespace backplane::testing
