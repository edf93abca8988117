// Reports, through the command and the API, on real and emulated CPUs.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/loader/fixtures.hpp"

#if !defined(_WIN32)
#include <fcntl.h>
#endif

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

using Doctor = PluginDirectory;
using Reports = PluginDirectory;

TEST_F(Doctor, JsonStandsAloneAndHasThePromisedFields) {
  add({"bad", 9, {"self_test=fail"}});
  const ProcessResult result = doctor({"--json"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.err, IsEmpty());
  const json report = json::parse(result.out);
  EXPECT_EQ(report.at("schema"), 1);
  EXPECT_EQ(report.at("selected"), "good:0");
  EXPECT_TRUE(report.at("machine").at("cpu").at("features").is_array());
  const json& bad = report.at("plugins").at(0);
  EXPECT_EQ(bad.at("file"), plugins / "bad" SO);
  EXPECT_EQ(bad.at("name"), "bad");
  EXPECT_EQ(bad.at("accepted"), false);
  EXPECT_EQ(bad.at("reasons").at(0).at("code"), "self_test_failed");
  for (const char* key : {"required", "found", "remedy"}) EXPECT_NE(bad["reasons"][0].at(key), "");
}

TEST_F(Doctor, TheTextHasTheWholeStackInAHundredColumns) {
  write_driver(scratch / "toolkit", {"gpu0=70"});
  PluginFixture plugin = cuda_fixture();
  plugin.extra += R"(,"build":{"compiler":"GNU 12.2"})";
  add(plugin);
  write_file(plugins / (std::string(160, 'x') + SO), "text");
  const std::string text = doctor({}, {BACKPLANE_SEARCH_VARIABLE "=" + scratch / "toolkit"}).out;
  for (const char* words :
       {"CUDA up to 13.0", "Fake GPU 70", "9.19.0, built for CUDA 13.0", (LIBRARY("cudnn", "9")),
        "GNU 12.2", "gpu_unsupported", "remedy", "Selected for auto: good:0"}) {
    EXPECT_THAT(text, HasSubstr(words));
  }
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 100U) << line;
}

#if !defined(_WIN32)
TEST_F(Doctor, TextFromFilesStaysText) {
  PluginFixture{"odd", 9, {"label=\x1b[2J"}}.write(plugins / "a\"\n\x1b[31m\xff" SO);
  EXPECT_THAT(doctor({}).out, AllOf(HasSubstr("\\x1b[2J"), Not(HasSubstr("\x1b"))));
  EXPECT_EQ(json::parse(doctor({"--json"}).out).at("selected"), "odd:0");
}

TEST_F(Doctor, ColourIsForTerminalsOnly) {
  const auto on_terminal = [&](const std::string& no_colour) {
    const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    EXPECT_EQ(unlockpt(terminal), 0);
    doctor({}, {"TERM=xterm", "NO_COLOR=" + no_colour},
           {"sh", "-c", R"(exec "$@" >"$0")", ptsname(terminal)});
    std::string text;
    for (char c = 0; read(terminal, &c, 1) == 1;) text += c;
    close(terminal);
    return text;
  };
  const auto plain = AllOf(HasSubstr("accepted"), Not(HasSubstr("\x1b")));
  EXPECT_THAT(on_terminal(""), HasSubstr("\x1b[32maccepted"));
  EXPECT_THAT(on_terminal("1"), plain);
  EXPECT_THAT(doctor({}, {"TERM=xterm", "NO_COLOR="}).out, plain);
}
#endif

TEST_F(Doctor, TheExitStatusSaysWhetherTheRequiredDevicesAreUsable) {
  add({.name = "gpu", .settings = {"start=fail"}, .family = "cuda"});
  EXPECT_EQ(doctor({}).status, 0);
  EXPECT_EQ(doctor({"--require", "cpu", "--require", "good:0"}).status, 0);
  EXPECT_EQ(doctor({"--require", "good:1"}).status, 1);
  EXPECT_EQ(doctor({"--require", "cpu:x"}).status, 2);
  const ProcessResult result = doctor({"--json", "--require", "cuda"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("'cuda' is required"));
  EXPECT_EQ(json::parse(result.out).at("selected"), "good:0");

  fs::remove(plugins / "good" SO);
  const ProcessResult none = doctor({"--json"});
  EXPECT_EQ(none.status, 1);
  EXPECT_TRUE(json::parse(none.out).at("selected").is_null());
}

TEST_F(Doctor, AnotherMachinesReportDecidesTheVerdictsHoweverItWasSaved) {
  add({.name = "wide", .priority = 9, .features = "avx4096"});
  json theirs = json::parse(doctor({"--json"}).out);
  const Texts arguments{"--machine", scratch / "theirs.json", "--require", "wide"};
  write_file(arguments[1], theirs.dump());
  EXPECT_EQ(doctor(arguments).status, 1);

  theirs["machine"]["cpu"]["features"].push_back("avx4096");
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : theirs.dump(1, '\t') + "\n") saved += c == '\n' ? "\r\n" : std::string(1, c);
  write_file(arguments[1], saved);
  const ProcessResult result = doctor(arguments);
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, AllOf(HasSubstr("not tried"), HasSubstr("auto: wide:0")));

  theirs["machine"]["architecture"] = "riscv64";
  write_file(arguments[1], theirs.dump());
  EXPECT_THAT(doctor(arguments).out, HasSubstr("wrong_architecture"));
}

TEST_F(Doctor, AFileThatIsNoReportGivesOneMessage) {
  const std::string path = scratch / "report";
  for (const auto& [bytes, cause] : std::vector<std::pair<std::string, std::string>>{
           {"", "byte"},
           {doctor({}).out, "doctor --json"},
           {std::string("\xFF\xFE{\0}\0", 6), "UTF-8"},
           {R"({"schema":1})", "no 'machine'"},
           {R"({"schema":2})", "newer"},
           {R"({"schema":1,"machine":{"architecture":7}})", "'machine.architecture'"},
           {std::string(100000, '['), "16 deep"},
           {std::string((4U << 20U) + 1, ' '), "4 MiB"}}) {
    write_file(path, bytes);
    const ProcessResult result = doctor({"--machine", path});
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.out, IsEmpty());
    EXPECT_THAT(result.err, AllOf(HasSubstr(path), HasSubstr(cause)));
  }
}

TEST_F(Reports, AReportOutlivesItsRuntimeAndAnswersJsonPointers) {
  add({.name = "good", .extra = R"(,"build":{"a/b~":"c"})"});
  const Runtime host = runtime();
  const Report report(host, "nothing");
  host.shutdown();
  EXPECT_EQ(report.selected(), "");
  EXPECT_EQ(report.text("/plugins/0/build/a~1b~0"), "c");
  EXPECT_EQ(report.text("/plugins/0/priority"), "1");
  EXPECT_EQ(json::parse(report.text("/machine")), json::parse(report.json()).at("machine"));
  for (const char* pointer : {"plugins", "/plugins/1", "/plugins/x", "/schema/0", "/", "/~"}) {
    EXPECT_THAT(failure_of(BP_INVALID_ARGUMENT, [&] { report.text(pointer); }), HasSubstr(pointer));
  }
  failure_of(BP_INVALID_ARGUMENT, [&] { report.count("/machine"); });
  EXPECT_EQ(bp_report_get(host.handle(), "", nullptr, 0, nullptr), BP_INVALID_HANDLE);
}

#if defined(__x86_64__) && defined(__linux__)

class EmulatedCpu : public PluginDirectory {
 protected:
  void SetUp() override {
#if defined(BACKPLANE_SANITIZED)
    GTEST_SKIP() << "a sanitizer's address space does not fit under qemu";
#endif
    if (run_process({"qemu-x86_64", "--version"}).status != 0) GTEST_SKIP() << "needs qemu-user";
    add({.name = "avx2", .priority = 9, .settings = {"marker=" + marker}, .build = "avx2"});
  }

  json report_on(const std::string& cpu, const Texts& environment = {}) const {
    return json::parse(
        doctor({"--json"}, environment, {"qemu-x86_64", "-cpu", cpu + ",check=off"}).out);
  }

  void expect_refused(const json& report, const std::string& code,
                      const std::string& feature) const {
    EXPECT_EQ(report.at("selected"), "good:0");
    const json& reason = report.at("plugins").at(0).at("reasons").at(0);
    EXPECT_EQ(reason.at("code"), code);
    EXPECT_THAT(reason.at("required").get<std::string>(), HasSubstr(feature));
    EXPECT_FALSE(fs::exists(marker));
  }
};

// Without trials the plugin would be loaded into the emulated process itself.
TEST_F(EmulatedCpu, APluginWithOneAvx2FileIsRefusedOnAnOldCpuAndNoneOfItRuns) {
  for (const char* cpu : {"qemu64", "Nehalem", "SandyBridge"}) {
    expect_refused(report_on(cpu), "cpu_feature_missing", "avx2");
    expect_refused(report_on(cpu, {"BACKPLANE_SKIP_TRIALS=1"}), "cpu_feature_missing", "avx2");
  }
  EXPECT_EQ(report_on("Haswell", {"BACKPLANE_SKIP_TRIALS=1"}).at("selected"), "avx2:0");
  EXPECT_TRUE(fs::exists(marker));
}

TEST_F(EmulatedCpu, EachMaskedFeatureIsNamed) {
  for (const std::string feature : {"avx2", "fma", "f16c", "bmi2", "avx", "popcnt"}) {
    expect_refused(report_on("Haswell,-" + feature), "cpu_feature_missing", feature);
  }
}

TEST_F(EmulatedCpu, AFeatureThatTheSystemHasNotEnabledIsRefusedAsDisabled) {
  expect_refused(report_on("Haswell,-xsave"), "cpu_feature_disabled", "avx2");
  expect_refused(report_on("Haswell", {"GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2"}),
                 "cpu_feature_disabled", "avx2");
}

TEST_F(EmulatedCpu, TheShippedPluginsLeaveCpuGenericToTheBaselineAndCudaNeedsNoVectorCode) {
  fs::remove(plugins / "avx2" SO);
  fs::remove(plugins / "good" SO);
  fs::copy(build_path("lib/backplane"), plugins.path());
  const json report = report_on(
      "qemu64", {"BACKPLANE_SKIP_TRIALS=1", "BACKPLANE_DEVICE=cpu", "CUDA_VISIBLE_DEVICES="});
  EXPECT_EQ(report.at("selected"), "cpu_generic:0");
  for (const json& plugin : report.at("plugins")) {
    const bool baseline = plugin.at("name") == "cpu_generic" || plugin.at("family") != "cpu";
    EXPECT_EQ(plugin.at("cpu_features").empty(), baseline) << plugin.at("name");
  }
}

#endif

}  // namespace
}  // namespace backplane::testing
