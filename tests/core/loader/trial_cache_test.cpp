// Passes that are kept from one process to the next, on a CUDA stack of fake libraries.

#include <filesystem>

#include "core/loader/fixtures.hpp"

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::StartsWith;

class TrialCache : public PluginDirectory {
 protected:
  TrialCache() {
    write_driver(driver);
    add_plugin();
    write_file(cure, "");
  }

  /// Its self-test fails whenever the cure is missing.
  void add_plugin(const Texts& settings = {}) const {
    PluginFixture plugin = cuda_fixture();
    plugin.settings = settings;
    plugin.settings.insert(plugin.settings.end(),
                           {"marker=" + marker, "cure=" + cure, "self_test=fail"});
    add(plugin);
  }

  /// The number of self-tests that a new process brings about. See asking_host.cpp.
  std::size_t self_tests_for(Texts questions, const ::testing::Matcher<std::string>& answers,
                             const Texts& variables = {}) const {
    const std::size_t before = marks_of(marker, "self_test").size();
    Texts all{concat(BACKPLANE_SEARCH_VARIABLE "=", driver, core::path_list_separator, toolkit),
              "XDG_CACHE_HOME=" + cache, "LOCALAPPDATA=" + cache,
              "BACKPLANE_PLUGIN_PATH=" + plugins.path(), "BACKPLANE_NO_TRIAL_CACHE=0"};
    all.insert(all.end(), variables.begin(), variables.end());
    questions.insert(questions.begin(), build_path("tests/asking_host"));
    const ProcessResult host = run_process(questions, all);
    EXPECT_EQ(host.status, 0) << host.err;
    EXPECT_THAT(host.out, answers);
    return marks_of(marker, "self_test").size() - before;
  }

  std::size_t self_tests_to_open(const Texts& variables = {}) const {
    return self_tests_for({"auto"}, "cuda:0 fixture 91900;", variables);
  }

  void expect_refused(const std::string& words) const {
    self_tests_for({"cuda"}, HasSubstr(words));
  }

  Texts records() const {
    Texts paths;
    std::error_code absent;
    for (const auto& entry : fs::directory_iterator(cache + "/backplane/trials", absent))
      paths.push_back(entry.path().generic_string());
    return paths;
  }

  std::string driver = scratch / "driver", toolkit = scratch / "toolkit";
  std::string cache = scratch / "cache", cure = scratch / "cure";
};

TEST_F(TrialCache, APassServesTheNextProcessWhichStillAsksTheDriver) {
  write_driver(driver, {"marker=" + marker});
  EXPECT_EQ(self_tests_to_open(), 1U);
  const std::size_t probes = marks_of(marker, "cuInit").size();
  EXPECT_EQ(self_tests_to_open({"BACKPLANE_LOG=error", "UNRELATED=1"}), 0U);
  EXPECT_EQ(marks_of(marker, "cuInit").size(), probes + 1);
  const std::size_t loads = marks_of(marker, "start").size();
  EXPECT_EQ(self_tests_for({"list"}, "1 listed;"), 0U);
  EXPECT_EQ(marks_of(marker, "start").size(), loads);
  EXPECT_THAT(records(), SizeIs(1));
}

TEST_F(TrialCache, AChangeToAnyFileThatTheTrialUsedBringsAnother) {
  const auto rewrite = [](const std::string& path) { write_file(path, read_file(path)); };
  EXPECT_EQ(self_tests_to_open(), 1U);
  for (const std::string& path :
       {plugins / "cuda" SO, driver + "/" DRIVER, toolkit + "/" LIBRARY("cublas", "13"),
        toolkit + "/" LIBRARY("cudnn_ops", "9"), toolkit + "/" LIBRARY("cudnn_heuristic", "9")}) {
    rewrite(path);
    EXPECT_EQ(self_tests_to_open(), 1U) << path;
    EXPECT_EQ(self_tests_to_open(), 0U) << path;
  }
  fs::remove(toolkit + "/" LIBRARY("cudnn_engines_precompiled", "9"));
  expect_refused("cudnn_engines_precompiled");
}

TEST_F(TrialCache, ALibraryThatOnlyTheLinkerKnowsOfIsWatchedToo) {
  PluginFixture plugin = cuda_fixture();
  plugin.settings = {"marker=" + marker};
  plugin.needs = LIBRARY("other", "1");
  add(plugin);
  write_library(toolkit + "/" + plugin.needs, {"version=91900"});
  EXPECT_EQ(self_tests_to_open(), 1U);
  EXPECT_EQ(self_tests_to_open(), 0U);
  write_library(driver + "/" + plugin.needs, {"constructor=abort"});
  expect_refused("trial_crashed");
}

TEST_F(TrialCache, AnotherGpuOrAnotherSettingBringsATrial) {
  EXPECT_EQ(self_tests_to_open(), 1U);
  for (const char* name : {"FAKE_GPU_SERIAL", "CUDA_VISIBLE_DEVICES", "CUDNN_LOGLEVEL_DBG",
                           "NVIDIA_TF32_OVERRIDE", "BACKPLANE_LOAD_IN_PLACE"}) {
    EXPECT_EQ(self_tests_to_open({concat(name, "=1")}), 1U) << name;
  }
  EXPECT_EQ(self_tests_to_open(), 0U);
}

TEST_F(TrialCache, AFailureIsNeverKept) {
  fs::remove(cure);
  expect_refused("self_test_failed");
  EXPECT_THAT(records(), IsEmpty());
  write_file(cure, "");
  EXPECT_EQ(self_tests_to_open(), 1U);
}

TEST_F(TrialCache, EachDevicePassesForItself) {
  write_driver(driver, {"gpu0=90", "gpu1=90"});
  add_plugin({"devices=2"});
  EXPECT_EQ(self_tests_to_open(), 1U);
  EXPECT_EQ(self_tests_for({"cuda:1"}, StartsWith("cuda:1")), 1U);
  EXPECT_EQ(self_tests_for({"list"}, "2 listed;"), 0U);
}

TEST_F(TrialCache, AReportAndARescanTryAfreshAndWhatFailsThereIsForgotten) {
  EXPECT_EQ(self_tests_to_open(), 1U);
  EXPECT_EQ(self_tests_for({"rescan", "list"}, "rescanned;1 listed;"), 1U);
  fs::remove(cure);
  EXPECT_EQ(self_tests_for({"list", "report", "list"}, "1 listed;good:0 selected;0 listed;"), 1U);
  expect_refused("self_test_failed");
}

TEST_F(TrialCache, APassIsForgottenWhenTheDeviceDoesNotOpen) {
  add_plugin({"open_device=fail"});
  EXPECT_EQ(self_tests_to_open(), 1U);
  fs::remove(cure);
  self_tests_for({"auto", "cuda"}, AllOf(StartsWith("good:0"), HasSubstr("self_test_failed")));
  EXPECT_THAT(records(), IsEmpty());
}

TEST_F(TrialCache, ADamagedRecordIsReplacedAndThoseOfOtherDaysGo) {
  EXPECT_EQ(self_tests_to_open(), 1U);
  const std::string record = records().at(0), whole = read_file(record);
  std::string changed = whole;
  changed.at(changed.rfind("91900")) = '8';
  write_file(cache + "/backplane/trials/1-2", whole);
  for (const std::string& text :
       {std::string(), whole.substr(0, whole.size() / 2), changed, std::string(3 << 20, 'p')}) {
    write_file(record, text);
    EXPECT_EQ(self_tests_to_open(), 1U);
    EXPECT_EQ(read_file(record), whole);
  }
  EXPECT_EQ(records(), Texts{record});
}

TEST_F(TrialCache, WithoutAPlaceForItOrWhenItIsTurnedOffEachProcessTries) {
  for (int i = 0; i < 2; ++i) EXPECT_EQ(self_tests_to_open({"BACKPLANE_NO_TRIAL_CACHE=1"}), 1U);
  EXPECT_THAT(records(), IsEmpty());
  write_file(cache + "/backplane/trials", "in the way");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(self_tests_to_open(), 1U);
}

#if !defined(_WIN32)
TEST_F(TrialCache, ARecordThatAnotherUserCouldHaveWrittenDoesNotCount) {
  EXPECT_EQ(self_tests_to_open(), 1U);
  const std::string record = records().at(0);
  fs::permissions(record, fs::perms::group_write, fs::perm_options::add);
  EXPECT_EQ(self_tests_to_open(), 1U);
  EXPECT_EQ(self_tests_to_open(), 0U);
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  ASSERT_EQ(chown(record.c_str(), 1234, 1234), 0);
  EXPECT_EQ(self_tests_to_open(), 1U);

  fs::remove_all(cache + "/backplane/trials");
  ASSERT_EQ(chown((cache + "/backplane").c_str(), 1234, 1234), 0);
  EXPECT_EQ(self_tests_to_open(), 1U);
  EXPECT_FALSE(fs::exists(cache + "/backplane/trials"));
}
#endif

}  // namespace
}  // namespace backplane::testing
