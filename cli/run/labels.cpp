#include "labels.hpp"

#include <algorithm>
#include <backplane/abi/error.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <nlohmann/json.hpp>
#include <string_view>

#include "file_bytes.hpp"

namespace backplane::cli {

std::vector<std::string> read_labels(const std::string& path) {
  constexpr std::uint64_t max_file_bytes = 64 << 20;
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  constexpr std::string_view blanks = " \t\r\n";

  const std::string file = read_bytes(path, max_file_bytes);
  // The conversion drops whatever is not UTF-8.
  if (file.find('\0') != std::string::npos || boost::locale::conv::utf_to_utf<char>(file) != file) {
    fail(BP_BAD_FILE, "the labels in '", path, "' are not UTF-8 text; save them as UTF-8");
  }
  std::string_view rest = file;
  if (rest.starts_with(byte_order_mark)) rest.remove_prefix(byte_order_mark.size());

  std::vector<std::string> labels;
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of(blanks), rest.size()));
    if (rest.empty()) break;
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    labels.emplace_back(line.substr(0, line.find_last_not_of(blanks) + 1));
    rest.remove_prefix(line.size());
  }
  if (labels.empty()) fail(BP_BAD_FILE, "'", path, "' holds no labels");
  return labels;
}

std::vector<std::string> labels_in(const Model& model) {
  // Other programs use that key in their own ways.
  const auto labels = nlohmann::json::parse(model.metadata()["labels"], nullptr, false);
  const auto is_text = [](const nlohmann::json& label) { return label.is_string(); };
  if (!labels.is_array() || !std::all_of(labels.begin(), labels.end(), is_text)) return {};
  return labels.get<std::vector<std::string>>();
}

Model with_labels(const Model& model, const std::vector<std::string>& labels) {
  return model.with_metadata("labels", nlohmann::json(labels).dump());
}

}  // namespace backplane::cli
