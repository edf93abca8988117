// Plugins that misbehave once they run, and hosts that make a trial hard.
#include <backplane/abi/table.h>

#include <backplane/host/operators.hpp>
#include <cfenv>
#include <csignal>
#include <filesystem>
#include <thread>

#include "core/loader/fixtures.hpp"
#include "platform/resources.hpp"

#if defined(__linux__)
#include <elf.h>
#else
#include <tlhelp32.h>
#endif

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Ne;
using ::testing::Not;

using Trials = PluginDirectory;
using Tables = PluginDirectory;
using Linking = PluginDirectory;
using Hosts = PluginDirectory;

#if defined(_WIN32)
bool has_children() {
  HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
  PROCESSENTRY32 each{};
  each.dwSize = sizeof each;
  bool found = false;
  for (BOOL more = Process32First(all, &each); more; more = Process32Next(all, &each)) {
    found = found || (each.th32ParentProcessID == GetCurrentProcessId() &&
                      each.szExeFile == std::string_view("backplane-helper.exe"));
  }
  CloseHandle(all);
  return found;
}
#else
bool has_children() { return waitpid(-1, nullptr, WNOHANG) != -1; }
#endif

bool flushes_subnormals() {
  volatile float tiny = 1e-39F;
  return tiny * 0.5F == 0.0F;
}

TEST_F(Trials, ACrashAtAnyStageIsRefusedByItsSignalOrStatusAndItsStage) {
  const std::pair<std::string, std::string> stages[] = {
      {"constructor", "loading"},  {"entry", "loading"},       {"start", "starting"},
      {"list_devices", "listing"}, {"self_test", "self-test"}, {"stop", "stopping"},
      {"destructor", "unloading"}};
  const std::pair<std::string, std::string> faults[] = {
      {"segfault", segfault_words}, {"abort", "last words"}, {"exit", "exited with status 0"}};
  for (const auto& [stage, during] : stages) {
    for (const auto& [fault, found] : faults) {
#if defined(_WIN32)
      // Windows itself catches these; see dll_test.cpp.
      if (fault == "segfault" && stage.ends_with("structor")) continue;
#endif
      add({"bad", 9, {stage + "=" + fault, "marker=" + marker}});
      EXPECT_THAT(refusal("bad" SO, "trial_crashed"), AllOf(HasSubstr(found), HasSubstr(during)));
    }
  }
  EXPECT_THAT(marks_of(marker, "constructor"), Each(Ne(getpid())));
  EXPECT_FALSE(has_children());
}

TEST_F(Trials, AnExceptionThatLeavesThePluginIsRefused) {
#if !defined(_WIN32)
  add({"bad", 9, {"constructor=throw"}});
  // Depending on the compiler, it aborts the helper or reaches the helper's own handler.
  EXPECT_THAT(refusal("bad" SO, "trial_crashed"),
              ::testing::ContainsRegex("while loading the plugin.*(throwing|an exception)"));
#endif
  add({"bad", 9, {"start=throw"}});
  EXPECT_THAT(refusal("bad" SO, "start_failed"), HasSubstr("an exception"));
}

TEST_F(Trials, AFailureIsRefusedWithThePluginsOwnMessage) {
  for (const auto& [stage, code] : {std::pair{"start", "start_failed"},
                                    {"list_devices", "no_devices"},
                                    {"self_test", "self_test_failed"}}) {
    add({"bad", 9, {concat(stage, "=fail")}});
    EXPECT_THAT(refusal("bad" SO, code), HasSubstr(concat(stage, " went wrong on purpose")));
  }
  add({"bad", 9, {"devices=0"}});
  refusal("bad" SO, "no_devices");
}

TEST_F(Trials, AHangIsRefusedByItsDeadlineAndLeavesNoProcess) {
  options.trial_timeout = 700ms;
  for (const char* fault : {"constructor=hang", "start=daemon"}) {
    add({"bad", 9, {fault, "marker=" + marker}});
    EXPECT_THAT(refusal("bad" SO, "trial_timeout"), HasSubstr("700 ms"));
  }
  EXPECT_THAT(marks_of(marker, "orphan"), Not(IsEmpty()));
  for (const char* stage : {"constructor", "orphan"}) {
    for (const int process : marks_of(marker, stage)) {
#if defined(BACKPLANE_PLAIN_POSIX)
      // A killed orphan stays listed until init collects it.
      for (int i = 0; i < 1000 && process_exists(process); ++i) std::this_thread::sleep_for(10ms);
#endif
      EXPECT_FALSE(process_exists(process)) << stage;
    }
  }
  EXPECT_FALSE(has_children());
}

#if !defined(_WIN32)
TEST_F(Trials, AHangingTrialEndsWhenItsHostIsKilled) {
  add({"bad", 9, {"start=hang", "marker=" + marker}});
  options.trial_timeout = 1h;
  const pid_t host = fork();
  if (host == 0) _exit(static_cast<int>(runtime().devices().size()));
  while (marks_of(marker, "start").empty()) std::this_thread::sleep_for(10ms);
  kill(host, SIGKILL);
  waitpid(host, nullptr, 0);
  const int worker = marks_of(marker, "start").front();
  for (int i = 0; i < 3000 && kill(worker, 0) == 0; ++i) std::this_thread::sleep_for(10ms);
  EXPECT_EQ(kill(worker, 0), -1);
}
#endif

TEST_F(Trials, AHangingTrialHoldsUpNoOtherPlugin) {
  add({"bad", 9, {"start=hang", "marker=" + marker}});
  options.trial_timeout = 1h;
  const Runtime host = runtime();
  std::thread waiter([&] { EXPECT_THAT(host.devices("bad"), IsEmpty()); });
  while (marks_of(marker, "start").empty()) std::this_thread::sleep_for(10ms);
  EXPECT_STREQ(host.open("good").info().id, "good:0");
  kill_process(marks_of(marker, "start").front());
  waiter.join();
}

TEST_F(Trials, PrintingIsOnlyNoise) {
  add({"loud", 9, {"constructor=print", "self_test=print"}});
  const ProcessResult result = doctor({"--json"});
  EXPECT_THAT(result.out, AllOf(HasSubstr(R"("selected": "loud:0")"), Not(HasSubstr("noise"))));
  EXPECT_THAT(result.err, IsEmpty());
}

TEST_F(Trials, AVerdictIsRememberedUntilARescan) {
  add({"flaky", 9, {"start=segfault", "cure=" + scratch / "cure"}});
  const Runtime host = runtime();
  EXPECT_STREQ(host.open("auto").info().id, "good:0");
  write_file(scratch / "cure", "");
  EXPECT_STREQ(host.open("auto").info().id, "good:0");
  host.rescan();
  EXPECT_STREQ(host.open("auto").info().id, "flaky:0");
}

TEST_F(Trials, ListingAndReportingLoadNothingIntoTheHost) {
  add({"good", 1, {"marker=" + marker}});
  const Runtime host = runtime();
  EXPECT_EQ(host.devices().size(), 1U);
  EXPECT_EQ(Report(host, "auto").selected(), "good:0");
  EXPECT_THAT(marks_of(marker, "constructor"), ElementsAre(Ne(getpid())));
}

TEST_F(Tables, AnOlderOrNewerMinorVersionWorks) {
  add({.name = "older", .abi_minor = 0});
  add({.name = "newer",
       .settings = {concat("table_size=", sizeof(bp_plugin_table) + 64)},
       .abi_minor = BP_ABI_MINOR + 7,
       .extra = R"(,"from_the_future":{"a":[1]})"});
  EXPECT_STREQ(runtime().open("older").info().id, "older:0");
  EXPECT_STREQ(runtime().open("newer").info().id, "newer:0");
}

TEST_F(Tables, APluginIsShownNoOperatorFromAfterItsMinorEvenWhenIsolated) {
  Graph graph;
  const Value x = graph.input({BP_F32, {1, 1, 2, 4}});
  graph.output(graph.add(BP_OP_MASKED_ATTENTION, {x, x, x}));
  for (const int minor : {0, 1}) {
    for (const bool isolated : {false, true}) {
      fs::remove(marker);
      add({.settings = {"marker=" + marker}, .abi_minor = minor});
      EXPECT_EQ(runtime().open("good", {.isolated = isolated}).supports(graph)[0].accepted, 1U);
      EXPECT_EQ(marks_of(marker, concat("operator", +BP_OP_MASKED_ATTENTION)).empty(), minor == 0);
    }
  }
}

TEST_F(Tables, AnotherMajorVersionNeverRuns) {
  add({.name = "bad", .priority = 9, .settings = {"marker=" + marker}, .abi_major = 7});
  EXPECT_THAT(refusal("bad" SO, "abi_mismatch"), HasSubstr("ABI 7.0"));
  EXPECT_FALSE(fs::exists(marker));
}

TEST_F(Tables, AShortOrAbsentTableOrAnyNullEntryIsRefused) {
  for (const std::string& fault : {std::string("entry=fail"), std::string("table_size=0"),
                                   concat("table_size=", sizeof(bp_plugin_table) - 8),
                                   concat("traits=", +BP_TRAIT_HOST_MEMORY)}) {
    add({"bad", 9, {fault}});
    refusal("bad" SO, "table_invalid");
  }
  for (auto at = offsetof(bp_plugin_table, start); at < sizeof(bp_plugin_table); at += 8) {
    add({"bad", 9, {concat("null_at=", at)}});
    EXPECT_THAT(refusal("bad" SO, "table_invalid"),
                HasSubstr(at == offsetof(bp_plugin_table, run) ? "NULL for run" : "NULL for "));
  }
}

TEST_F(Tables, ATableThatContradictsTheManifestIsRefused) {
  for (const std::string& fault : Texts{"name=other", "version=2.0", "abi_major=3", "abi_minor=9",
                                        concat("null_at=", offsetof(bp_plugin_table, name))}) {
    add({"bad", 9, {fault}});
    EXPECT_THAT(refusal("bad" SO, "manifest_mismatch"), HasSubstr("bad 1.0"));
  }
}

TEST_F(Linking, AMissingDependencyIsNamedAtAnyDepth) {
  add({.name = "bad", .priority = 9, .build = "origin", .needs = LIBRARY("middle", "1")});
  EXPECT_THAT(refusal("bad" SO, "dependency_missing"), HasSubstr(LIBRARY("middle", "1")));
  write_middle_library(plugins / LIBRARY("middle", "1"), LIBRARY("leaf", "1"));
  EXPECT_THAT(refusal("bad" SO, "dependency_missing"),
              AllOf(HasSubstr(LIBRARY("leaf", "1")), Not(HasSubstr("no " LIBRARY("middle", "1"))),
                    Not(HasSubstr(LIBRARY("middle", "1") ":"))));
}

TEST_F(Linking, DependenciesBesideThePluginAreFoundAtAnyDepth) {
  add({.name = "bad", .priority = 9, .build = "origin", .needs = LIBRARY("middle", "1")});
  write_middle_library(plugins / LIBRARY("middle", "1"), LIBRARY("leaf", "1"));
  write_library(plugins / LIBRARY("leaf", "1"), {"version=42"});
  in_child([&] { EXPECT_EQ(runtime().open("bad").info().memory, 42U); });
}

TEST_F(Linking, AMissingSymbolIsNamedWithTheFileThatWantsIt) {
  add({.name = "bad", .priority = 9, .build = "linked", .needs = C_LIBRARY});
  EXPECT_THAT(refusal("bad" SO, "symbol_missing"),
              AllOf(HasSubstr(plugins / "bad" SO), HasSubstr("fixture_dependency_version")));
  add({.name = "bad", .priority = 9, .build = "origin", .needs = LIBRARY("middle", "1")});
  write_middle_library(plugins / LIBRARY("middle", "1"), C_LIBRARY);
  EXPECT_THAT(refusal("bad" SO, "symbol_missing"),
              AllOf(HasSubstr(LIBRARY("middle", "1")), HasSubstr("fixture_leaf_version")));
}

#if !defined(_WIN32)
/// Changes the segment that tells a library's need for an executable stack.
void change_stack_segment(const std::string& path, Elf64_Word type) {
  std::string bytes = read_file(path);
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(bytes.data());
  auto* segment = reinterpret_cast<Elf64_Phdr*>(&bytes[header.e_phoff]);
  while (segment->p_type != PT_GNU_STACK) ++segment;
  segment->p_type = type;
  segment->p_flags |= PF_X;
  write_file(path, bytes);
}

TEST_F(Linking, APluginThatAsksForAnExecutableStackNeverRuns) {
  change_stack_segment(add({"bad", 9, {"marker=" + marker}}), PT_GNU_STACK);
  refusal("bad" SO, "executable_stack");
#if defined(__x86_64__)
  change_stack_segment(add({"bad", 9, {"marker=" + marker}}), PT_NULL);
  refusal("bad" SO, "executable_stack");
#endif
  EXPECT_FALSE(fs::exists(marker));
}
#endif

#if !defined(_WIN32)
TEST_F(Linking, ADependencyThatAsksForAnExecutableStackIsNamed) {
  add({.name = "bad", .priority = 9, .build = "origin", .needs = LIBRARY("middle", "1")});
  write_middle_library(plugins / LIBRARY("middle", "1"), LIBRARY("leaf", "1"));
  change_stack_segment(write_library(plugins / LIBRARY("leaf", "1")), PT_GNU_STACK);
  EXPECT_THAT(refusal("bad" SO, "executable_stack"), HasSubstr(plugins / LIBRARY("leaf", "1")));
  EXPECT_FALSE(is_mapped("libleaf"));
}

TEST_F(Linking, ADamagedDependencyIsRefused) {
  add({.name = "bad", .priority = 9, .build = "origin", .needs = LIBRARY("leaf", "1")});
  write_file(plugins / LIBRARY("leaf", "1"), std::string(4096, 'x'));
  EXPECT_THAT(refusal("bad" SO, "load_failed"), HasSubstr(LIBRARY("leaf", "1")));
  fs::resize_file(write_library(plugins / LIBRARY("leaf", "1")), 2000);
  EXPECT_THAT(refusal("bad" SO, "trial_crashed"), HasSubstr("SIGBUS"));
}

TEST_F(Linking, APluginThatCannotBeUnmappedIsNeverMistakenForAnotherNorCopiedAgain) {
  add({.name = "pinned", .build = "pinned"});
  in_child([&] {
    runtime().open("pinned");
    const auto before = core::descriptor_count();
    for (const char* name : {"good", "pinned", "good", "pinned"}) {
      EXPECT_STREQ(runtime().open(name).info().plugin, name);
    }
    EXPECT_TRUE(is_mapped("pinned" SO));
    EXPECT_EQ(core::descriptor_count(), before);
  });
}
#endif

TEST_F(Linking, FastMathInAPluginLeavesTheHostsFloatingPointModeAlone) {
  const std::string path = plugins / "fast" SO;
  write_file(path, read_file(build_path("tests/fixtures/libbackplane_fast.so")));
  in_child([&] {
    ASSERT_NE(open_library(path), nullptr);
    EXPECT_TRUE(flushes_subnormals()) << "the fixture does not have the fault";
  });
  in_child([&] {
    std::fesetround(FE_UPWARD);
    const Runtime host = runtime();
    {
      const Device device = host.open("auto");
      EXPECT_EQ(device.id(), "fast:0");
      EXPECT_FALSE(flushes_subnormals());
      Graph graph;
      graph.output(relu(graph.input({BP_F32, {2}})));
      const Queue queue = device.create_queue();
      const Buffer x = device.allocate(8), y = device.allocate(8);
      queue.write(x, std::vector<float>{-1, 2});
      queue.prepare(graph).run({x}, {y});
      EXPECT_THAT(queue.read<float>(y), ElementsAre(0, 2));
      EXPECT_FALSE(flushes_subnormals());
    }
    host.unload("fast");
    EXPECT_FALSE(flushes_subnormals());
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  });
}

TEST_F(Hosts, ADevicesIdOpensThatDeviceEvenIfAFamilyHasTheName) {
  add({.name = "acme", .priority = 2, .family = "acme"});
  add({.name = "acme_fast", .priority = 3, .family = "acme"});
  EXPECT_EQ(runtime().open("acme").id(), "acme_fast:0");
  EXPECT_EQ(runtime().open("acme:0").id(), "acme:0");
}

#if !defined(_WIN32)
TEST_F(Hosts, TrialsWorkWhateverTheHostDoesAboutItsChildren) {
  add({"bad", 9, {"start=segfault"}});
  const auto collect = +[](int) {
    const int saved = errno;
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    errno = saved;
  };
  for (void (*handler)(int) : {SIG_IGN, collect}) {
    in_child([&] {
      struct sigaction action {};
      action.sa_handler = handler;
      sigaction(SIGCHLD, &action, nullptr);
      EXPECT_THAT(refusal("bad" SO, "trial_crashed"), HasSubstr(segfault_words));
    });
  }
}

TEST_F(Hosts, TrialsWorkWithTheStandardStreamsClosedAndLeaveTheirNumbersFree) {
  add({"bad", 9, {"constructor=print", "start=segfault"}});
  in_child([&] {
    for (const int stream : {0, 1, 2}) close(stream);
    EXPECT_THAT(refusal("bad" SO, "trial_crashed"), HasSubstr(segfault_words));
    const Device device = runtime().open("auto");
    for (const int stream : {0, 1, 2}) EXPECT_EQ(dup(stream), -1);
  });
}

TEST_F(Hosts, AMissingOrForeignHelperIsAClearErrorThatASwitchGetsPast) {
  const std::string library = scratch / "lib/libbackplane.so.1";
  write_file(library, read_file(build_path("lib/libbackplane.so.1")));
  const std::string moved = BACKPLANE_SEARCH_VARIABLE "=" + scratch / "lib";
  const ProcessResult missing = doctor({"--json"}, {moved});
  EXPECT_EQ(missing.status, 1);
  EXPECT_THAT(missing.out,
              AllOf(HasSubstr("helper_failed"), HasSubstr(scratch / "lib/backplane-helper"),
                    HasSubstr("BACKPLANE_SKIP_TRIALS=1")));
  EXPECT_EQ(doctor({}, {moved, "BACKPLANE_SKIP_TRIALS=1"}).status, 0);
  fs::create_symlink("/bin/true", scratch / "lib/backplane-helper");
  EXPECT_THAT(doctor({"--json"}, {moved}).out, HasSubstr("helper_failed"));
}
#endif

TEST_F(Hosts, WithoutTrialsAPluginIsStillJudgedAndChecked) {
  options.skip_trials = true;
  add({"good", 1, {"marker=" + marker}});
  add({.name = "bad", .priority = 9, .features = "avx4096"});
  EXPECT_THAT(runtime().open("auto").passed_over(), HasSubstr("cpu_feature_missing"));
  add({"bad", 9, {"table_size=8"}});
  EXPECT_THAT(runtime().open("auto").passed_over(), HasSubstr("table_invalid"));
  EXPECT_THAT(marks_of(marker, "constructor"), ElementsAre(getpid(), getpid()));
  EXPECT_THAT(marks_of(marker, "self_test"), IsEmpty());
}

#if !defined(_WIN32)
TEST_F(Hosts, AHostThatMayNotCopyAPluginLoadsItInPlace) {
  in_child([&] {
    const rlimit small{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &small);
    const Device device = runtime().open("auto");
    EXPECT_TRUE(is_mapped(plugins / "good" SO));
  });
}
#endif

TEST_F(Hosts, AMistypedSwitchIsAnError) {
  for (const char* name :
       {"BACKPLANE_SKIP_TRIALS", "BACKPLANE_LOAD_IN_PLACE", "BACKPLANE_TRIAL_TIMEOUT_MS"}) {
    in_child([&] {
      setenv(name, "yes", 1);
      EXPECT_THAT(failure_of(BP_INVALID_ARGUMENT, [&] { runtime(); }), HasSubstr(name));
    });
  }
}

TEST_F(Hosts, ThreadsThatOpenRescanAndUnloadAtOnceAllGetTheDeviceAndLeaveNothing) {
  add({"bad", 9, {"start=abort"}});
  [[maybe_unused]] const auto before = core::descriptor_count();
  const Runtime host = runtime();
  const auto work = [&] {
    for (int round = 0; round < 5; ++round) {
      EXPECT_STREQ(host.open("auto").info().id, "good:0");
      if (round % 2 == 0) host.rescan();
      EXPECT_THAT((std::vector<bp_status>{BP_OK, BP_IN_USE}),
                  Contains(bp_runtime_unload(host.handle(), "good")));
    }
  };
  std::thread threads[] = {std::thread(work), std::thread(work), std::thread(work)};
  for (std::thread& thread : threads) thread.join();
  host.shutdown();
#if !defined(_WIN32)  // There, a mutex takes a handle when it is first contended.
  EXPECT_EQ(core::descriptor_count(), before);
#endif
  EXPECT_FALSE(is_mapped("good" SO));
  EXPECT_FALSE(has_children());
}

}  // namespace
}  // namespace backplane::testing
