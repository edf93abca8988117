#include "steps.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "text.hpp"

namespace backplane::cli {

std::string placement_table(const std::vector<Step>& steps) {
  using Row = std::array<std::string, 5>;
  std::vector<Row> rows = {{"node", "type", "device", "runs as", "why"}};
  const Step* previous = nullptr;
  for (const Step& step : steps) {
    const bool continues = previous != nullptr && !step.node.empty() &&
                           step.node == previous->node && step.device == previous->device &&
                           step.reason == previous->reason;
    if (continues) {
      rows.back()[3] += " " + printable(step.label);
    } else {
      rows.push_back({step.node.empty() ? "-" : printable(step.node), printable(step.node_type),
                      printable(step.device), printable(step.label),
                      step.reason.empty() ? "first choice" : printable(step.reason)});
    }
    previous = &step;
  }

  // One long name should not push every other line off the screen.
  constexpr std::size_t widest_column = 44;
  std::array<std::size_t, 5> widths{};
  for (const Row& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      widths[column] = std::max(widths[column], std::min(row[column].size(), widest_column));
    }
  }
  std::string table;
  for (Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column].resize(std::max(row[column].size(), widths[column]), ' ');
      table += "  " + row[column];
    }
    table += '\n';
  }
  return table;
}

std::string trace_json(const std::vector<Step>& steps) {
  using Json = nlohmann::ordered_json;
  Json events = Json::array();
  std::vector<std::string> devices;
  for (const Step& step : steps) {
    const auto known = std::ranges::find(devices, step.device);
    const std::ptrdiff_t track = known - devices.begin() + 1;
    if (known == devices.end()) {
      devices.push_back(step.device);
      events.push_back(Json{{"name", "thread_name"},
                            {"ph", "M"},
                            {"pid", 1},
                            {"tid", track},
                            {"args", {{"name", step.device}}}});
    }
    events.push_back(Json{{"name", step.label},
                          {"cat", step.node_type},
                          {"ph", "X"},
                          {"ts", static_cast<double>(step.start_ns) / 1e3},
                          {"dur", static_cast<double>(step.duration_ns) / 1e3},
                          {"pid", 1},
                          {"tid", track},
                          {"args", {{"node", step.node}, {"type", step.node_type}}}});
  }
  return Json{{"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace backplane::cli
