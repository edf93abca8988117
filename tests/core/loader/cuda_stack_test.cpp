// The CUDA stack, played by fake libraries. Each test forks, since vendor libraries stay loaded.

#include <filesystem>

#include "core/loader/fixtures.hpp"

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Ne;
using ::testing::Not;

class CudaStack : public PluginDirectory {
 protected:
  CudaStack() {
    options.library_paths.clear();
    write_driver(driver);
    add(cuda_fixture());
  }

  void in_host(const std::function<void()>& body) const {
    in_child([&] {
      setenv(BACKPLANE_SEARCH_VARIABLE,
             core::join({driver, library_path}, {&core::path_list_separator, 1}).c_str(), 1);
      for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "CUDA_HOME",
                               "CUDA_PATH", "CUDA_FORCE_PTX_JIT", "CUDNN_LIB_CONFIG"}) {
        unsetenv(name);
      }
      body();
    });
  }

  void expect_refused(const std::string& code, const Texts& words) const {
    in_host([&] {
      const std::string text = refusal("cuda" SO, code);
      for (const std::string& word : words) EXPECT_THAT(text, HasSubstr(word));
      EXPECT_FALSE(is_mapped(scratch.path()));
    });
  }

  /// The version of the cuDNN that the plugin really calls, which it gives in its trial, must also
  /// be that of the only cuDNN in the host.
  void expect_cudnn(std::uint64_t version) const {
    EXPECT_EQ(runtime().open("cuda").info().memory, version);
    void* cudnn = find_loaded_library(LIBRARY("cudnn", "9"));
    ASSERT_NE(cudnn, nullptr);
    EXPECT_EQ(reinterpret_cast<std::size_t (*)()>(find_symbol(cudnn, "cudnnGetVersion"))(),
              version);
  }

  void expect_accepted() const {
    in_host([&] { expect_cudnn(91900); });
  }

  std::string driver = scratch / "driver";
  std::string toolkit = scratch / "toolkit";
  std::string library_path = toolkit;
};

TEST_F(CudaStack, AStackThatFitsIsAcceptedAndReported) {
  expect_accepted();
  in_host([&] {
    const Report report(runtime(), "auto");
    EXPECT_EQ(report.selected(), "cuda:0");
    EXPECT_EQ(report.text("/machine/driver/cuda"), "13.0");
    EXPECT_EQ(report.text("/machine/gpus/0/capability"), "9.0");
    EXPECT_EQ(report.text("/machine/libraries/3/version"), "9.19.0");
    EXPECT_EQ(report.text("/machine/libraries/3/path"), toolkit + "/" LIBRARY("cudnn", "9"));
  });
}

TEST_F(CudaStack, NoDriverIsAReasonOfItsOwn) {
  fs::remove_all(driver);
  if (doctor({}).out.find("no NVIDIA driver") == std::string::npos) {
    GTEST_SKIP() << "this machine has a real driver";
  }
  expect_refused("driver_missing", {DRIVER});
}

TEST_F(CudaStack, EachFaultOfTheDriverHasItsOwnReasonWithTheFile) {
  for (const auto& [setting, code] : {std::pair{"status=34", "driver_stub"},
                                      {"status=100", "no_gpu"},
                                      {"gpu0=0", "no_gpu"},
                                      {"status=803", "driver_kernel_mismatch"},
                                      {"status=804", "driver_compat_unsupported"},
                                      {"status=999", "driver_broken"},
                                      {"constructor=abort", "driver_crashed"},
                                      {"version=12080", "driver_too_old"}}) {
    write_driver(driver, {setting});
    expect_refused(code,
                   {setting == std::string("constructor=abort") ? DRIVER : driver + "/" DRIVER});
  }
}

TEST_F(CudaStack, ADriverOfAnOlderMinorRunsACubinButNotPtx) {
  add(cuda_fixture(13, R"("sm_90","compute_75")"));
  expect_accepted();
  add(cuda_fixture(13, R"("sm_80","compute_75")"));
  expect_refused("driver_too_old_for_ptx", {"CUDA 13.1", "CUDA 13.0"});
  write_driver(driver, {"version=13010"});
  expect_accepted();
}

TEST_F(CudaStack, AGpuWithoutCodeIsRefusedWithTheTargets) {
  add(cuda_fixture(13, R"("sm_80","sm_100","compute_100")"));
  expect_refused("gpu_unsupported", {"sm_80, sm_100, compute_100", "(sm_90)"});
}

TEST_F(CudaStack, OfTwoGpusOnlyTheOneThatFitsIsOfferedOrTested) {
  write_driver(driver, {"gpu0=70", "gpu1=90"});
  PluginFixture plugin = cuda_fixture();
  plugin.settings = {"devices=2", "marker=" + marker};
  add(plugin);
  in_host([&] {
    const Runtime host = runtime();
    EXPECT_EQ(host.devices("cuda").size(), 1U);
    EXPECT_STREQ(host.open("cuda").info().id, "cuda:1");
    EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { host.open("cuda:0"); }),
                HasSubstr("gpu_unsupported"));
    EXPECT_EQ(Report(host).text("/plugins/0/devices/0/reasons/0/code"), "gpu_unsupported");
  });
  EXPECT_EQ(marks_of(marker, "self_test").size(), 1U);
}

TEST_F(CudaStack, ALibraryForAnotherCudaMajorIsRefusedButAnotherMinorIsFine) {
  write_cudnn(toolkit, 91900, 12090);
  expect_refused("library_cuda_mismatch",
                 {"CUDA 13", "CUDA 12.9", toolkit + "/" LIBRARY("cudnn", "9")});
  write_cudnn(toolkit, 91900, 13020);
  expect_accepted();
  write_library(toolkit + "/" LIBRARY("cublas", "13"), {"version=130100", "cuda=12080"});
  expect_refused("library_cuda_mismatch", {"cuBLAS 13.1.0", "CUDA 12.8"});
}

TEST_F(CudaStack, AnOlderCudnnIsRefusedWithBothVersionsAndTheFile) {
  write_cudnn(toolkit, 90201, 13000);
  expect_refused("library_too_old", {"9.19", "9.2.1", toolkit + "/" LIBRARY("cudnn", "9")});
}

TEST_F(CudaStack, ACudnnOfAnotherMajorIsFoundAndNamed) {
  PluginFixture plugin = cuda_fixture();
  plugin.extra = R"(,"cuda":{"toolkit":"13.0","targets":["sm_90"],)"
                 R"("libraries":[{"name":"cudnn","built":"10.1.0","minimum":"10.1"}]})";
  add(plugin);
  expect_refused("library_wrong_major", {"10.1", "9.19.0", toolkit + "/" LIBRARY("cudnn", "9")});
}

TEST_F(CudaStack, ALibraryThatCrashesOrDoesNotLoadIsNamed) {
  write_library(toolkit + "/" LIBRARY("cublas", "13"), {"constructor=segfault"});
  expect_refused("library_broken", {toolkit + "/" LIBRARY("cublas", "13"), segfault_words});
  write_middle_library(toolkit + "/" LIBRARY("cublas", "13"), LIBRARY("absent", "1"));
  expect_refused("library_broken", {LIBRARY("absent", "1")});
}

TEST_F(CudaStack, AnyMissingPartOfCudnnIsNamed) {
  for (const char* part : {"graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled",
                           "engines_runtime_compiled"}) {
    write_cudnn(toolkit, 91900, 13000);
    const std::string name = library_name(concat("cudnn_", part), 9);
    fs::remove(concat(toolkit, '/', name));
    expect_refused("cudnn_incomplete", {name});
  }
}

#if defined(_WIN32)
TEST_F(CudaStack, APartOfCudnnOfAnotherVersionIsNamedAndOneElsewhereIsNotUsed) {
  write_library(driver + "/cudnn_ops64_9.dll", {"version=91400"});
  expect_accepted();
  expect_refused("cudnn_mixed", {write_library(toolkit + "/cudnn_ops64_9.dll", {"version=91400"})});
}
#else
TEST_F(CudaStack, APartOfCudnnFromAnotherInstallationIsNamed) {
  const std::string stray =
      write_library(driver + "/" LIBRARY("cudnn_ops", "9"), {"version=91400"});
  expect_refused("cudnn_mixed", {stray});
  fs::remove(stray);
  expect_refused("cudnn_mixed", {write_library(driver + "/" LIBRARY("cudnn_heuristic", "9"))});
}
#endif

TEST_F(CudaStack, EveryReasonIsGivenNotOnlyTheFirst) {
  write_driver(driver, {"version=12080", "gpu0=70"});
  write_cudnn(toolkit, 90100, 12040);
  in_host([&] {
    const Runtime host = runtime();
    host.open("auto");
    EXPECT_THAT(codes_of(verdict_on(Report(host), "cuda" SO)),
                ElementsAre("driver_too_old", "gpu_unsupported", "library_too_old",
                            "library_cuda_mismatch"));
  });
}

TEST_F(CudaStack, OfTwoToolkitsTheNewestThatFitsIsChosen) {
  fs::remove(plugins / "cuda" SO);
  library_path.clear();
  for (const int major : {12, 13}) {
    PluginFixture plugin = cuda_fixture(major);
    plugin.settings = {concat("label=for ", major)};
    plugin.write(concat(plugins / "cuda", major, SO));
    options.library_paths.push_back(concat(scratch / "cuda", major));
    write_toolkit(options.library_paths.back(), major * 1000);
  }
  in_host([&] { EXPECT_STREQ(runtime().open("cuda").info().name, "for 13"); });
  write_driver(driver, {"version=12080"});
  in_host([&] { EXPECT_STREQ(runtime().open("cuda").info().name, "for 12"); });
}

TEST_F(CudaStack, TheHostsOwnCudnnIsUsedIfItFits) {
  write_cudnn(scratch / "host", 92000, 13000);
  in_host([&] {
    setenv(BACKPLANE_SEARCH_VARIABLE,
           core::join({driver, scratch / "host", toolkit}, {&core::path_list_separator, 1}).c_str(),
           1);
    options.library_paths = {toolkit};
    ASSERT_NE(open_library(scratch / "host/" LIBRARY("cudnn", "9")), nullptr);
    expect_cudnn(92000);
  });
}

TEST_F(CudaStack, ACudnnThatTheHostLoadedEvenAfterTheTrialIsAClash) {
  for (const int version : {91400, 8907}) {
    write_cudnn(scratch / "host", version, 13000);
    const std::string own =
        scratch / (version < 10000 ? "host/" LIBRARY("cudnn", "8") : "host/" LIBRARY("cudnn", "9"));
    in_host([&] {
      const Runtime host = runtime();
      ASSERT_EQ(host.devices("cuda").size(), 1U);
      ASSERT_NE(open_library(own), nullptr);
      EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { host.open("cuda"); }),
                  AllOf(HasSubstr("library_clash"), HasSubstr(own), HasSubstr("isolated")));
    });
  }
}

TEST_F(CudaStack, AHostsCudnnForAnotherCudaMajorSaysWhatToInstall) {
  write_cudnn(scratch / "host", 91900, 12080);
  in_host([&] {
    ASSERT_NE(open_library(scratch / "host/" LIBRARY("cudnn", "9")), nullptr);
    EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { runtime().open("cuda"); }),
                AllOf(HasSubstr("library_clash"), HasSubstr("for CUDA 12.8"),
                      HasSubstr("Install cuDNN 9.19 or a later 9.x, for CUDA 13")));
  });
}

#if !defined(_WIN32)
TEST_F(CudaStack, ACudnnThatWasUpgradedUnderTheHostIsCaughtFromInside) {
  write_cudnn(toolkit, 91400, 13000);
  in_host([&] {
    ASSERT_NE(open_library(toolkit + "/" LIBRARY("cudnn", "9")), nullptr);
    ASSERT_NE(open_library(toolkit + "/" LIBRARY("cudnn_graph", "9")), nullptr);
    fs::remove_all(toolkit);
    write_toolkit(toolkit, 13000);
    EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { runtime().open("cuda"); }),
                AllOf(HasSubstr("library_clash"), HasSubstr("9.14.0")));
  });
}
#endif

TEST_F(CudaStack, ADriverThatHangsOrCrashesIsAcceptedAfterItRecoversAndARescan) {
  options.trial_timeout = 1s;
  for (const auto& each : {std::pair{"hang", "driver_hung"}, {"segfault", "driver_crashed"}}) {
    const std::string cure = scratch / each.first;
    write_driver(driver, {concat("cuInit=", each.first), "cure=" + cure});
    in_host([&] {
      const Runtime host = runtime();
      EXPECT_THAT(host.open("auto").passed_over(), HasSubstr(each.second));
      write_file(cure, "");
      host.rescan();
      EXPECT_STREQ(host.open("auto").info().id, "cuda:0");
    });
  }
}

/// The plugin's self-test fails as `fault` says, except in this process, until there is a cure.
class BusyGpu : public CudaStack {
 protected:
  void add_plugin(const Texts& fault) const {
    PluginFixture plugin = cuda_fixture();
    plugin.settings = fault;
    plugin.settings.insert(
        plugin.settings.end(),
        {"self_test=fail", "cure=" + cure, "marker=" + marker, concat("cured_in=", getpid())});
    add(plugin);
  }

  void use_the_gpu() const {
    void* library = open_library(driver + "/" DRIVER);
    reinterpret_cast<int (*)(unsigned)>(find_symbol(library, "cuInit"))(0);
  }

  std::string cure = scratch / "cure";
};

TEST_F(BusyGpu, HasATrueReasonAndIsTriedAgainAtTheNextRequest) {
  for (const auto& each : {std::pair{"context_status=2", "no memory for another context"},
                           {"context_status=46", "exclusively"},
                           {"free_mib=300", "300 MiB free"}}) {
    fs::remove(cure);
    write_driver(driver, {each.first});
    in_host([&] {
      add_plugin({});
      const Runtime host = runtime();
      EXPECT_THAT(host.open("auto").passed_over(),
                  AllOf(HasSubstr("device_busy"), HasSubstr(each.second)));
      write_file(cure, "");
      EXPECT_EQ(host.open("auto").id(), "cuda:0");
    });
  }
}

TEST_F(BusyGpu, ADriverThatCannotStartForWantOfMemoryIsAskedAgain) {
  write_driver(driver, {"cuInit=fail", "cure=" + cure});
  in_host([&] {
    const Runtime host = runtime();
    EXPECT_THAT(host.open("auto").passed_over(), HasSubstr("cuInit gave error 2"));
    write_file(cure, "");
    EXPECT_EQ(host.open("auto").id(), "cuda:0");
  });
}

TEST_F(BusyGpu, CudnnIsNotBlamedWhenItsCheckFindsNoRoom) {
  write_library(toolkit + "/" LIBRARY("cudnn", "9"),
                {"version=91900", "cuda=13000", "check_status=5003"});
  expect_accepted();
}

TEST_F(BusyGpu, ThatTheHostIsUsingIsTestedInTheHost) {
  for (const char* state : {"context_status=2", "context_status=46", "free_mib=300"}) {
    write_driver(driver, {state});
    in_host([&] {
      add_plugin({});
      use_the_gpu();
      EXPECT_EQ(runtime().open("auto").id(), "cuda:0");
      EXPECT_EQ(marks_of(marker, "self_test").back(), getpid());
    });
  }
}

TEST_F(BusyGpu, IsNoExcuseForAPluginThatCouldHarmTheHost) {
  for (const auto& each :
       {std::pair<std::string, std::string>{"free_mib=300", "self_test=segfault"},
        {"free_mib=300", concat("status=", +BP_DEVICE_LOST)},
        {"free_mib=8000", "self_test=fail"}}) {
    write_driver(driver, {each.first});
    in_host([&] {
      add_plugin({each.second});
      use_the_gpu();
      EXPECT_EQ(runtime().open("auto").id(), "good:0");
      EXPECT_THAT(marks_of(marker, "constructor"), Each(Ne(getpid())));
    });
  }
}

TEST_F(CudaStack, AutoWarnsOnceOfAGpuThatItPassesOverAndOnlyIfThereIsOne) {
  Texts heard;
  options.log_user = &heard;
  options.log = [](void* all, bp_log_level, const char* text) {
    static_cast<Texts*>(all)->emplace_back(text);
  };
  const auto expect_warnings = [&](const auto& wanted) {
    in_host([&] {
      const Runtime host = runtime();
      host.open("cpu");
      EXPECT_THAT(heard, IsEmpty());
      host.open("auto");
      host.open("auto");
      EXPECT_THAT(heard, wanted);
    });
  };
  expect_warnings(IsEmpty());
  write_driver(driver, {"status=100"});
  expect_warnings(IsEmpty());
  write_driver(driver, {"status=803"});
  expect_warnings(ElementsAre(HasSubstr("driver_kernel_mismatch")));
  write_driver(driver);
  write_cudnn(toolkit, 90201, 13000);
  expect_warnings(ElementsAre(AllOf(HasSubstr("passed over a GPU"), HasSubstr("library_too_old"))));
  fs::resize_file(plugins / "cuda" SO, 1000);
  expect_warnings(ElementsAre(HasSubstr("file_truncated")));
}

TEST_F(CudaStack, TheCommandSaysOnceThatAutoPassedOverAGpu) {
  write_driver(driver, {"version=12080"});
  const std::string cpu = build_path("lib/backplane/libbackplane_cpu_generic.so");
  const ProcessResult result =
      run_process({build_path("bin/backplane"), "run", source_path("examples/demo/classifier.onnx"),
                   "--input", source_path("examples/demo/ankle_boot.png"), "--plugins",
                   plugins / "cuda" SO, "--plugins", cpu},
                  {BACKPLANE_SEARCH_VARIABLE "=" + driver, "BACKPLANE_DEVICE=", "BACKPLANE_LOG="});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.err, HasSubstr("warning: 'auto' passed over a GPU"));
  EXPECT_EQ(result.err.find("driver_too_old"), result.err.rfind("driver_too_old"));
}

TEST_F(CudaStack, ANamedDeviceIsARequirementAndAutoIsAPreference) {
  write_driver(driver, {"status=100"});
  in_host([&] {
    const Runtime host = runtime();
    EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { host.open("cuda"); }),
                AllOf(HasSubstr("no_gpu"), HasSubstr("CUDA_VISIBLE_DEVICES")));
    const Device device = host.open("auto");
    EXPECT_STREQ(device.info().id, "good:0");
    EXPECT_THAT(device.passed_over(), HasSubstr("no_gpu"));
    setenv("BACKPLANE_DEVICE", "cuda", 1);
    failure_of(BP_NO_DEVICE, [&] { host.open(); });
  });
}

TEST_F(CudaStack, ARequestForTheCpuNeverTouchesCuda) {
  write_driver(driver, {"marker=" + marker});
  in_host([&] { EXPECT_THAT(runtime().open("cpu").passed_over(), IsEmpty()); });
  EXPECT_FALSE(fs::exists(marker));
}

#if !defined(_WIN32)
TEST_F(CudaStack, AHostMayListDevicesAndThenForkAChildThatUsesTheGpu) {
  write_driver(driver, {"marker=" + marker});
  in_host([&] {
    const Runtime host = runtime();
    EXPECT_EQ(host.devices().size(), 2U);
    EXPECT_THAT(marks_of(marker, "cuInit"), AllOf(Not(IsEmpty()), Each(Ne(getpid()))));
    EXPECT_FALSE(is_mapped(scratch.path()));
    in_child([&] { EXPECT_STREQ(host.open("auto").info().id, "cuda:0"); });
  });
}
#endif

TEST_F(CudaStack, LibrariesBesideThePluginWinOverAWholeOtherInstallation) {
  write_toolkit(plugins.path(), 13000);
  write_cudnn(plugins.path(), 92100, 13000);
  write_cudnn(toolkit, 91400, 13000);
  for (const char* build : {"linked", "origin"}) {
    PluginFixture plugin = cuda_fixture();
    plugin.build = build;
    add(plugin);
    in_host([&] { expect_cudnn(92100); });
  }
}

TEST_F(CudaStack, LibrariesFromPipAndCondaAreFoundWhereTheHostOrItsEnvironmentPoints) {
  library_path.clear();
#if defined(_WIN32)
  const std::string site = scratch / "venv/Lib/site-packages";
  const std::string cuda = site + "/nvidia/cu13/bin/x86_64";
  const std::string cudnn = site + "/nvidia/cudnn/bin";
  const std::string conda = scratch / "conda/Library/bin";
#else
  const std::string site = scratch / "venv/lib/python3.12/site-packages";
  const std::string cuda = site + "/nvidia/cu13/lib";
  const std::string cudnn = site + "/nvidia/cudnn/lib";
  const std::string conda = scratch / "conda/lib";
#endif
  write_toolkit(cuda, 13000);
  fs::remove(cuda + "/" LIBRARY("cudnn", "9"));
  write_cudnn(cudnn, 92200, 13000);
  write_toolkit(conda, 13000);
  write_cudnn(conda, 92200, 13000);
  for (const auto& each : {std::pair{"VIRTUAL_ENV", scratch / "venv"},
                           {"PYTHONPATH", site},
                           {"CONDA_PREFIX", scratch / "conda"}}) {
    in_host([&] {
      setenv(each.first, each.second.c_str(), 1);
      expect_cudnn(92200);
    });
  }
  options.library_paths = {site};
  in_host([&] { expect_cudnn(92200); });
}

TEST_F(CudaStack, AnEnvironmentWhoseLibrariesDoNotFitIsPassedOver) {
  for (const char* folder : {"lib", "bin"}) {
    write_cudnn(scratch / "site/nvidia/cudnn/" + folder, 91900, 12090);
  }
  options.library_paths = {scratch / "site"};
  in_host([&] {
    expect_cudnn(91900);
    EXPECT_FALSE(is_mapped(scratch / "site"));
  });
}

TEST_F(CudaStack, PluginsAreJudgedAgainstAnotherMachineWithoutRunning) {
  write_driver(driver, {"version=12080", "gpu0=86"});
  write_toolkit(scratch / "old", 12080);
  library_path = scratch / "old";
  in_host([&] {
    write_file(scratch / "theirs.json", Report(Runtime({.plugin_paths = {driver}})).json());
  });
  PluginFixture fitting = cuda_fixture(12, R"("sm_80")");
  fitting.settings = {"marker=" + marker};
  fitting.write(plugins / "cuda12" SO);
  const Report report = Report::for_machine(runtime(), read_file(scratch / "theirs.json"), "auto");
  EXPECT_THAT(codes_of(verdict_on(report, "cuda" SO)), ::testing::Contains("driver_too_old"));
  EXPECT_TRUE(verdict_on(report, "cuda12" SO).accepted);
  EXPECT_EQ(report.selected(), "cuda:0");
  EXPECT_FALSE(fs::exists(marker));

  // What lies beside a plugin goes with it.
  write_cudnn(plugins.path(), 90100, 12080);
  EXPECT_THAT(codes_of(verdict_on(Report::for_machine(runtime(), report.json()), "cuda12" SO)),
              ElementsAre("library_too_old"));
}

}  // namespace
}  // namespace backplane::testing
