#include "core/loader/fixtures.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "platform/library.hpp"

namespace backplane::testing {
namespace {

const std::string room(36, '-');

std::string template_of(const std::string& build) {
  return read_file(build_path("tests/fixtures/libfixture_" + build + ".so"));
}

/// Writes the text and a NUL over the placeholder, and over the spare room behind it.
void fill(std::string& bytes, const std::string& placeholder, const std::string& text,
          std::size_t capacity) {
  const std::size_t at = bytes.find(placeholder);
  if (at == std::string::npos || text.size() > capacity) {
    fail(BP_FAILED, "the fixture has no room for '", text, "'");
  }
  bytes.replace(at, text.size() + 1, text.c_str(), text.size() + 1);
}

void fill_settings(std::string& bytes, const Texts& settings) {
  std::string lines;
  for (const std::string& setting : settings) lines += setting + '\0';
  fill(bytes, "<fixture settings>", lines, 2000);
}

void fill_name(std::string& bytes, const std::string& placeholder, const std::string& name) {
  fill(bytes, placeholder, name, placeholder.size());
}

std::string file_name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

Texts library_settings(int version, int cuda) {
  return {concat("version=", version), concat("cuda=", cuda)};
}

}  // namespace

std::string PluginFixture::bytes() const {
  std::string file = template_of(build);
  // The first setting of a key counts, so a test's own make the table contradict the manifest.
  Texts all = settings;
  all.insert(all.end(), {"name=" + name, "version=" + version, concat("abi_major=", abi_major),
                         concat("abi_minor=", abi_minor)});
  fill_settings(file, all);
  const std::string usual =
      concat(R"({"schema":1,"name":")", name, R"(","version":")", version, R"(","family":")",
             family, R"(","priority":)", priority, R"(,"abi":{"major":)", abi_major, R"(,"minor":)",
             abi_minor, "}", extra, "}");
  fill(file, "<fixture manifest>", manifest.empty() ? usual : manifest, 2048);
  fill(file, "<fixture features>", features, 128);
  if (!needs.empty()) fill_name(file, "library" + room + "1", needs);
  return file;
}

std::string PluginFixture::write(const std::string& path) const {
  write_file(path, bytes());
  return path;
}

std::string library_name(const std::string& name, int major) {
  std::string file = LIBRARY("N", "M");
  return file.replace(file.find('M'), 1, concat(major)).replace(file.find('N'), 1, name);
}

std::string write_library(const std::string& path, const Texts& settings) {
  std::string file = template_of("vendor");
  fill_name(file, "library" + room + "1", file_name_of(path));
  fill_settings(file, settings);
  write_file(path, file);
  return path;
}

std::string write_middle_library(const std::string& path, const std::string& needs) {
  std::string file = template_of("middle");
  fill_name(file, "middle" + room + "2", file_name_of(path));
  fill_name(file, "library" + room + "1", needs);
  write_file(path, file);
  return path;
}

void write_driver(const std::string& directory, Texts settings) {
  settings.insert(settings.end(), {"version=13000", "gpu0=90"});
  write_library(directory + "/" DRIVER, settings);
}

void write_cudnn(const std::string& directory, int version, int cuda) {
  const int major = version / (version < 10000 ? 1000 : 10000);
  write_library(directory + "/" + library_name("cudnn", major), library_settings(version, cuda));
  if (major < 9) return;
  for (const char* part : {"graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled",
                           "engines_runtime_compiled"}) {
    write_library(directory + "/" + library_name(concat("cudnn_", part), major),
                  library_settings(version, cuda));
  }
}

void write_toolkit(const std::string& directory, int cuda) {
  const int major = cuda / 1000;
  write_library(directory + "/" + library_name("cudart", major), library_settings(cuda, cuda));
  for (const char* name : {"cublas", "cublasLt"}) {
    write_library(directory + "/" + library_name(name, major),
                  library_settings(major * 10000 + 100, cuda));
  }
  write_cudnn(directory, 91900, cuda);
}

PluginFixture cuda_fixture(int toolkit_major, const std::string& targets) {
  std::string libraries;
  for (const char* name : {"cudart", "cublas", "cublasLt"}) {
    libraries += concat(R"({"name":")", name, R"(","built":")", toolkit_major, R"(.1","minimum":")",
                        toolkit_major, R"(.0"},)");
  }
  return {.name = "cuda",
          .priority = 100,
          .family = "cuda",
          .extra = concat(R"(,"cuda":{"toolkit":")", toolkit_major, R"(.1","targets":[)", targets,
                          R"(],"libraries":[)", libraries,
                          R"({"name":"cudnn","built":"9.19.0","minimum":"9.19"}]})"),
          .build = "linked",
          .needs = LIBRARY("cudnn", "9")};
}

Report::Plugin verdict_on(const Report& report, const std::string& file_name) {
  for (const Report::Plugin& plugin : report.plugins()) {
    if (plugin.file.ends_with("/" + file_name)) return plugin;
  }
  ADD_FAILURE() << "the report lacks " << file_name;
  return {};
}

Texts codes_of(const Report::Plugin& plugin) {
  Texts codes;
  for (const Report::Reason& reason : plugin.reasons) codes.push_back(reason.code);
  return codes;
}

std::string failure_of(bp_status status, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

#if defined(_WIN32)
void in_child(const std::function<void()>& body) {
  constexpr int passed_in_child = 77;
  const auto& test = *::testing::UnitTest::GetInstance()->current_test_info();
  static std::map<const void*, int> calls;
  const std::string call = concat(++calls[&test]);
  const std::string wanted = kit::environment_variable("BACKPLANE_TEST_CHILD");
  if (wanted.empty()) {
    const ProcessResult child = run_process(
        {this_program(), concat("--gtest_filter=", test.test_suite_name(), '.', test.name())},
        {"BACKPLANE_TEST_CHILD=" + call, TemporaryDirectory::lend_all()});
    EXPECT_EQ(child.status, passed_in_child) << child.out << child.err;
  } else if (wanted == call) {
    const int earlier_failures = test.result()->total_part_count();
    capture_status(body, [](const char* text) { ADD_FAILURE() << text; });
    std::fflush(nullptr);
    std::_Exit(test.result()->total_part_count() == earlier_failures ? passed_in_child : 1);
  }
}
#else
void in_child(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    capture_status(body, [](const char* text) { ADD_FAILURE() << text; });
    std::fflush(nullptr);
    _exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << "the forked process failed";
}
#endif

std::vector<int> marks_of(const std::string& marker, const std::string& stage) {
  std::vector<int> processes;
  std::ifstream lines(marker);
  std::string name;
  for (int process = 0; lines >> name >> process;) {
    if (name == stage) processes.push_back(process);
  }
  return processes;
}

bool is_mapped(const std::string& part_of_path) {
#if defined(_WIN32)
  return std::ranges::any_of(core::loaded_libraries(), [&](const std::string& path) {
    return path.find(part_of_path) != std::string::npos;
  });
#else
  std::stringstream maps;
  maps << std::ifstream("/proc/self/maps").rdbuf();
  return maps.str().find(part_of_path) != std::string::npos;
#endif
}

PluginDirectory::PluginDirectory() {
  add({});
  options.plugin_paths = {plugins.path()};
  // A report surveys the vendor libraries, and real ones take far longer to load than these.
  options.library_paths = {scratch / "toolkit"};
  write_toolkit(scratch / "toolkit", 13000);
}

std::string PluginDirectory::refusal(const std::string& file_name, const std::string& code) const {
  const Runtime host = runtime();
  const Report report(host, "auto");
  const Report::Plugin verdict = verdict_on(report, file_name);
  EXPECT_FALSE(verdict.accepted);
  EXPECT_EQ(codes_of(verdict), Texts{code}) << report.text("/plugins");
  EXPECT_EQ(report.selected(), "good:0");
  EXPECT_STREQ(host.open("auto").info().id, "good:0");
  if (verdict.reasons.empty()) return "";
  const Report::Reason& reason = verdict.reasons.front();
  EXPECT_FALSE(reason.required.empty() || reason.found.empty() || reason.remedy.empty());
  return concat(reason.required, " | ", reason.found);
}

ProcessResult PluginDirectory::doctor(const Texts& arguments, const Texts& environment,
                                      const Texts& prefix) const {
  Texts command = prefix;
  command.insert(command.end(),
                 {build_path("bin/backplane"), "doctor", "--plugins", plugins.path()});
  command.insert(command.end(), arguments.begin(), arguments.end());
  Texts all{"VIRTUAL_ENV=" + scratch / "toolkit", "BACKPLANE_DEVICE="};
  all.insert(all.end(), environment.begin(), environment.end());
  return run_process(command, all);
}

}  // namespace backplane::testing
