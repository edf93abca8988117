#include "gemm/tuning_file.hpp"

#include <backplane/abi/error.hpp>
#include <backplane/abi/path.hpp>
#include <fstream>
#include <sstream>

namespace backplane::cuda {
namespace {

/// Room for some 300,000 choices.
constexpr std::uintmax_t max_bytes = std::uintmax_t{16} << 20;

/// FNV-1a.
std::uint64_t digest(const std::string& text) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001B3U;
  return hash;
}

std::string line_for(std::uint64_t problem, TuningFile::Choice choice) {
  const std::string fields = concat(problem, ' ', choice.source, ' ', choice.index);
  return concat(fields, ' ', digest(fields));
}

}  // namespace

TuningFile::TuningFile(const std::string& directory, const std::string& setting)
    : directory_(directory), path_(concat(directory, "/cuda-", digest(setting), ".tuning")) {
  std::error_code error;
  if (!std::filesystem::exists(to_path(path_), error)) return;
  // Anything but a regular file has no size, and might block whoever opens it.
  if (std::filesystem::file_size(to_path(path_), error) > max_bytes) {
    path_.clear();
    return;
  }
  std::ifstream file(to_path(path_));
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    fields.imbue(std::locale::classic());
    std::uint64_t problem = 0;
    Choice choice{};
    fields >> problem >> choice.source >> choice.index;
    if (line == line_for(problem, choice)) choices_[problem] = choice;
  }
}

std::optional<TuningFile::Choice> TuningFile::find(const std::string& problem) const {
  const auto found = choices_.find(digest(problem));
  return found == choices_.end() ? std::nullopt : std::optional(found->second);
}

void TuningFile::add(const std::string& problem, Choice choice) {
  choices_[digest(problem)] = choice;
  if (path_.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(to_path(directory_), error);
  // One short append, so that processes can share the file. It starts a line, whatever came before.
  std::ofstream(to_path(path_), std::ios::app) << '\n' + line_for(digest(problem), choice);
}

}  // namespace backplane::cuda
