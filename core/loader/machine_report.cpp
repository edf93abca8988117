#include "loader/machine_report.hpp"

#include <algorithm>
#include <backplane/abi/error.hpp>

namespace backplane::core {
namespace {

constexpr std::size_t longest_list = 256;

Draft& describe_finding(Draft& draft, const Finding& finding) {
  return draft.set("condition", condition_names[static_cast<std::size_t>(finding.condition)])
      .set("path", finding.path)
      .set("detail", finding.detail);
}

std::string text_of(const Field& object, std::string_view key) {
  const std::optional<Field> field = object.find(key);
  return field ? field->text() : "";
}

Version version_of(const Field& object, std::string_view key) {
  return text_of(object, key).empty() ? Version{} : object[key].version();
}

std::vector<Field> list_of(const Field& object, std::string_view key) {
  const std::optional<Field> field = object.find(key);
  if (!field) return {};
  if (field->length() > longest_list) field->reject("a list of at most 256");
  return field->items();
}

void read_finding(const Field& field, Finding& finding) {
  // A later release may know of further faults.
  const auto* name = std::ranges::find(condition_names, field["condition"].text());
  finding.condition =
      name != condition_names.end() ? Condition(name - condition_names.begin()) : Condition::broken;
  finding.path = text_of(field, "path");
  finding.detail = text_of(field, "detail");
}

Driver read_driver(const Field& machine) {
  const Field field = machine["driver"];
  Driver driver;
  read_finding(field, driver);
  driver.version = version_of(field, "cuda");
  driver.release = text_of(field, "release");
  if (const auto forced = field.find("ptx_forced")) driver.ptx_forced = forced->flag();
  for (const Field& gpu : list_of(machine, "gpus")) {
    const std::optional<Field> memory = gpu.find("memory");
    driver.gpus.push_back({text_of(gpu, "name"), gpu["capability"].version(),
                           memory ? static_cast<std::uint64_t>(memory->integer()) : 0});
  }
  if (driver.condition == Condition::usable && driver.gpus.empty()) {
    driver.condition = Condition::no_gpu;
    driver.detail = "it lists no GPU";
  }
  return driver;
}

Machine read_machine(const Field& field) {
  Machine machine;
  machine.architecture = field["architecture"].text();
  machine.system = text_of(field, "system");
  machine.c_library = version_of(field, "glibc");
  const Field cpu = field["cpu"];
  machine.cpu.model = text_of(cpu, "model");
  if (const auto cores = cpu.find("cores")) {
    machine.cpu.cores = static_cast<std::uint32_t>(cores->integer(0, UINT32_MAX));
  }
  for (const Field& name : list_of(cpu, "features")) machine.cpu.features.push_back(name.text());
  for (const Field& name : list_of(cpu, "disabled")) machine.cpu.disabled.push_back(name.text());
  machine.driver = read_driver(field);
  for (const Field& item : list_of(field, "libraries")) {
    VendorLibrary& library = machine.libraries.emplace_back();
    read_finding(item, library);
    library.name = item["name"].text();
    library.version = version_of(item, "version");
    library.cuda = version_of(item, "cuda");
  }
  return machine;
}

}  // namespace

Draft describe_machine(const Machine& machine) {
  Draft cpu;
  cpu.set("model", machine.cpu.model)
      .set("cores", machine.cpu.cores)
      .set("features", machine.cpu.features)
      .set("disabled", machine.cpu.disabled);
  Draft driver;
  describe_finding(driver, machine.driver)
      .set("cuda", machine.driver.version)
      .set("release", machine.driver.release)
      .set_flag("ptx_forced", machine.driver.ptx_forced);
  std::vector<Draft> gpus;
  for (const Gpu& gpu : machine.driver.gpus) {
    gpus.emplace_back()
        .set("name", gpu.name)
        .set("capability", gpu.capability)
        .set("memory", gpu.memory);
  }
  std::vector<Draft> libraries;
  for (const VendorLibrary& library : machine.libraries) {
    describe_finding(libraries.emplace_back().set("name", library.name), library)
        .set("version", library.version)
        .set("cuda", library.cuda);
  }
  Draft draft;
  draft.set("architecture", machine.architecture)
      .set("system", machine.system)
      .set("glibc", machine.c_library)
      .set("cpu", std::move(cpu))
      .set("driver", std::move(driver))
      .set("gpus", std::move(gpus))
      .set("libraries", std::move(libraries));
  return draft;
}

Machine read_machine_report(std::string_view text) {
  try {
    if (text.size() > largest_report) fail(BP_BAD_FILE, "more than the limit of 4 MiB");
    const Field root = Field::parse(text);
    if (const std::int64_t schema = root["schema"].integer(1); schema != report_schema) {
      fail(BP_BAD_FILE, "a report of schema ", schema, ", which needs a newer Backplane");
    }
    return read_machine(root["machine"]);
  } catch (const Error& error) {
    fail(BP_BAD_FILE, "expected the output of `backplane doctor --json`, in UTF-8; found ",
         error.what());
  }
}

}  // namespace backplane::core
