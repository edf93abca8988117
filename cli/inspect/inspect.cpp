#include "inspect/inspect.hpp"

#include <backplane/nn/model.hpp>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "inspect/verdicts.hpp"
#include "text.hpp"

namespace backplane::cli {
namespace {

using Survey = nlohmann::ordered_json;

/// Each line after the first is indented. Nothing is printed without lines.
void print_section(const char* heading, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    std::printf("%-10s %s\n", &line == lines.data() ? heading : "", printable(line).c_str());
  }
}

std::string abridged(std::string text) {
  constexpr std::size_t max_shown = 100;
  const std::size_t whole = text.size();
  if (whole <= max_shown) return text;
  std::size_t end = max_shown;
  // Not within a character.
  while ((static_cast<unsigned char>(text[end]) & 0xC0U) == 0x80) --end;
  return concat(text.substr(0, end), "... (", whole, " bytes)");
}

/// As in "Conv 20, Relu 17", in lines that fit a terminal.
std::vector<std::string> counted_names(const Survey& counts) {
  constexpr std::size_t width = 88;
  std::vector<std::string> lines;
  for (const auto& [name, count] : counts.items()) {
    const std::string word = concat(name, ' ', count.dump());
    if (!lines.empty()) lines.back() += ',';
    if (lines.empty() || lines.back().size() + word.size() >= width) {
      lines.push_back(word);
    } else {
      lines.back() += ' ' + word;
    }
  }
  return lines;
}

std::string size_in_words(double bytes) {
  const char* unit = "KiB";
  bytes /= 1024;
  for (const char* larger : {"MiB", "GiB"}) {
    if (bytes < 1024) break;
    bytes /= 1024;
    unit = larger;
  }
  char number[32];
  std::snprintf(number, sizeof number, "%.1f", bytes);
  return concat(number, ' ', unit);
}

void print_survey(const Survey& survey) {
  const auto text = [](const Survey& object, const char* key) {
    return object.at(key).get<std::string>();
  };
  if (!text(survey, "producer").empty()) {
    print_section("producer",
                  {concat(text(survey, "producer"), ' ', text(survey, "producer_version"))});
  }
  if (!text(survey, "description").empty()) {
    print_section("about", {abridged(text(survey, "description"))});
  }
  print_section("opsets", counted_names(survey.at("opsets")));
  for (const char* role : {"inputs", "outputs"}) {
    std::vector<std::string> ports;
    for (const Survey& port : survey.at(role)) {
      ports.push_back(concat(text(port, "name"), ": ", text(port, "type")));
    }
    print_section(role, ports);
  }
  std::vector<std::string> entries;
  for (const auto& [key, value] : survey.at("metadata").items()) {
    entries.push_back(concat(key, ": ", abridged(value.get<std::string>())));
  }
  print_section("metadata", entries);
  const Survey& weights = survey.at("weights");
  print_section("weights", {concat(size_in_words(weights.at("bytes").get<double>()), ": ",
                                   weights.at("elements").dump(), " elements in ",
                                   weights.at("tensors").dump(), " tensors")});
  print_section("operators", counted_names(survey.at("operators")));

  std::vector<std::string> nodes;
  for (const Survey& node : survey.value("nodes", Survey::array())) {
    nodes.push_back(text(node, "operator") + " ->");
    for (const Survey& output : node.at("outputs")) nodes.back() += ' ' + output.get<std::string>();
  }
  print_section("nodes", nodes);
  std::fflush(stdout);
}

class Inspect final : public Command {
  std::vector<Parameter> parameters() override {
    return {
        {"model", &model_, "MODEL", "An ONNX file", true},
        {"--shape", &shapes_, "[NAME=]1x3x224x224", "An input's shape for the devices; repeatable"},
        {"--nodes", &lists_nodes_, "", "List each node, with the tensors that it makes"},
        {"--json", &json_, "", "Print the result as JSON"},
    };
  }

  int run(const SharedOptions& shared) override {
    Survey survey{{"schema", 1}};
    survey.update(Survey::parse(inspect_onnx(model_)));
    if (!lists_nodes_) survey.erase("nodes");
    if (!json_) print_survey(survey);

    std::vector<std::string> lines;
    for (const auto& [device, runs, reason] : judge_devices(model_, shapes_, shared)) {
      survey["devices"].push_back({{"device", device}, {"runs", runs}, {"reason", reason}});
      lines.push_back(concat(device, ": ", runs, reason.empty() ? "" : "; ", reason));
    }
    if (json_) {
      print_json(survey);
    } else {
      print_section("runs on", lines);
    }
    return 0;
  }

  std::string model_;
  std::vector<std::string> shapes_;
  bool lists_nodes_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_inspect() { return std::make_unique<Inspect>(); }

}  // namespace backplane::cli
