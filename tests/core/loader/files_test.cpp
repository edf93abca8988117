// What lies in the plugin paths, and which of it is chosen.

#include <cstring>
#include <filesystem>

#include "core/loader/fixtures.hpp"

#if defined(__linux__)
#include <elf.h>
#endif

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using Files = PluginDirectory;
using Choice = PluginDirectory;
using Replacement = PluginDirectory;

template <class T>
std::string with_value(std::string bytes, std::size_t offset, T value) {
  std::memcpy(&bytes[offset], &value, sizeof value);
  return bytes;
}

Texts ids_of(const Runtime& runtime, const std::string& request = "auto") {
  Texts ids;
  for (const bp_device_info& device : runtime.devices(request)) ids.emplace_back(device.id);
  return ids;
}

std::string label_of(const Runtime& runtime, const std::string& request = "auto") {
  return runtime.open(request).info().name;
}

TEST_F(Files, ACutFileIsRefusedAndNeverRuns) {
  const std::string whole = PluginFixture{"cut", 9, {"marker=" + marker}}.bytes();
  for (const std::size_t length : {std::size_t{0}, std::size_t{3}, std::size_t{40},
                                   std::size_t{200}, whole.size() / 2, whole.size() - 1}) {
    write_file(plugins / "cut" SO, whole.substr(0, length));
    EXPECT_THAT(refusal("cut" SO, "file_truncated"),
                HasSubstr(length == 0 ? "empty" : concat(length, " bytes")));
  }
#if !defined(_WIN32)
  const std::size_t half = whole.size() / 2;
  write_file(plugins / "cut" SO, whole.substr(0, half) + std::string(whole.size() - half, '\0'));
  EXPECT_THAT(refusal("cut" SO, "file_truncated"), HasSubstr("zeros"));
#endif
  EXPECT_FALSE(fs::exists(marker));
}

#if !defined(_WIN32)
TEST_F(Files, AFileOfAnotherKindIsRefusedByItsCause) {
  const std::string whole = PluginFixture{"other", 9}.bytes();
  constexpr std::size_t segment = sizeof(Elf64_Ehdr);
  const auto machine = offsetof(Elf64_Ehdr, e_machine);
  const struct {
    std::string bytes;
    const char* code;
    const char* found;
  } cases[] = {
      {"version https://git-lfs.github.com/spec/v1\n", "not_a_library", "not ELF"},
      {with_value<Elf64_Half>(whole, offsetof(Elf64_Ehdr, e_type), ET_REL), "not_a_library",
       "object file"},
      {with_value<Elf64_Half>(whole, machine, EM_RISCV), "wrong_architecture", "riscv64"},
      {with_value<char>(whole, EI_CLASS, ELFCLASS32), "wrong_architecture", "32-bit"},
      {with_value<char>(whole, EI_DATA, ELFDATA2MSB), "wrong_architecture", "big-endian"},
      {with_value<Elf64_Half>(whole, offsetof(Elf64_Ehdr, e_phnum), 65535), "file_damaged",
       "65535"},
      {with_value(whole, offsetof(Elf64_Ehdr, e_phoff), UINT64_MAX), "file_damaged",
       "segment table"},
      {with_value(whole, segment + offsetof(Elf64_Phdr, p_filesz), UINT64_MAX - 7), "file_damaged",
       "a segment"},
  };
  for (const auto& each : cases) {
    write_file(plugins / "other" SO, each.bytes);
    EXPECT_THAT(refusal("other" SO, each.code), HasSubstr(each.found));
  }
}
#endif

TEST_F(Files, AFilePastTheSizeLimitIsRefusedUnread) {
  fs::resize_file(add({"huge", 9}), (std::uint64_t{4} << 30U) + 1);
  EXPECT_THAT(refusal("huge" SO, "file_too_large"), HasSubstr("4 GiB"));
}

TEST_F(Files, ABadManifestIsRefusedByItsField) {
  add({.name = "bad", .version = "1.x"});
  EXPECT_THAT(refusal("bad" SO, "manifest_invalid"), HasSubstr("\"1.x\" as 'version'"));
  add({.name = "bad", .manifest = R"({"schema":2})"});
  EXPECT_THAT(refusal("bad" SO, "manifest_too_new"), HasSubstr("schema 2"));
}

TEST_F(Files, AnUnrelatedLibraryNeverRuns) {
  write_library(plugins / "libother" SO, {"marker=" + marker});
  refusal("libother" SO, "not_a_plugin");
  EXPECT_THAT(runtime().open("auto").passed_over(), IsEmpty());
  EXPECT_FALSE(fs::exists(marker));
}

TEST_F(Files, TheWorkingDirectoryIsNeverSearched) {
  PluginFixture{"here", 999, {"marker=" + marker}}.write(scratch / "here" SO);
  in_child([&] {
    fs::current_path(scratch.path());
    const std::string colon(1, core::path_list_separator);
    for (const std::string& path : {std::string(), colon, colon + plugins.path() + colon + colon}) {
      setenv("BACKPLANE_PLUGIN_PATH", path.c_str(), 1);
      EXPECT_THAT(Runtime().devices("here"), IsEmpty());
    }
    failure_of(BP_INVALID_ARGUMENT, [] { Runtime({.plugin_paths = {""}}); });
  });
  EXPECT_FALSE(fs::exists(marker));
}

TEST_F(Files, TheHostsPathsBeatTheEnvironmentsAndStayPutWhenItChangesDirectory) {
  PluginFixture{"other"}.write(scratch / "other" SO);
  in_child([&] {
    setenv("BACKPLANE_PLUGIN_PATH", scratch.path().c_str(), 1);
    EXPECT_THAT(ids_of(Runtime()), ElementsAre("other:0"));
    fs::current_path(plugins.path());
    const Runtime host({.plugin_paths = {"."}});
    fs::current_path(scratch.path());
    EXPECT_THAT(ids_of(host), ElementsAre("good:0"));
  });
}

#if !defined(_WIN32)
TEST_F(Files, WhatIsNoRegularFileIsListedWithoutBlocking) {
  ASSERT_EQ(mkfifo((plugins / "pipe" SO).c_str(), 0600), 0);
  fs::create_directory(plugins / "directory" SO);
  fs::create_symlink("nowhere", plugins / "dangling" SO);
  fs::create_symlink("loop" SO, plugins / "loop" SO);
  fs::create_symlink("/dev/zero", plugins / "device" SO);
  options.plugin_paths.push_back(scratch / "absent");
  EXPECT_THAT(refusal("pipe" SO, "unreadable"), HasSubstr("named pipe"));
  EXPECT_THAT(refusal("directory" SO, "unreadable"), HasSubstr("a directory"));
  EXPECT_THAT(refusal("dangling" SO, "unreadable"), HasSubstr("leads nowhere"));
  EXPECT_THAT(refusal("loop" SO, "unreadable"), HasSubstr("leads nowhere"));
  EXPECT_THAT(refusal("device" SO, "unreadable"), HasSubstr("a device"));
  EXPECT_THAT(refusal("absent", "unreadable"), HasSubstr("No such file"));
}
#endif

TEST_F(Files, APluginLoadsFromAPathOfAnyCharacters) {
#if defined(_WIN32)
  for (const char* name : {"a b", "q'&%PATH%", "模型 é 😀", "a;b"}) {
#elif defined(BACKPLANE_PLAIN_POSIX)  // Only linux/image.cpp gets a name past glibc's expansions.
  for (const char* name : {"a b", "q\"\\'", "line\nbreak", "\xff\xfe", "a:b"}) {
#else
  for (const char* name :
       {"a b", "q\"\\'", "line\nbreak", "\xff\xfe", "$ORIGIN", "${LIB}", "a:b"}) {
#endif
    for (const bool in_place : {false, true}) {
      const std::string path = PluginFixture{"odd"}.write(concat(scratch / name, '/', name, SO));
      options.plugin_paths = {scratch / name};
      options.load_in_place = in_place;
      const Runtime host = runtime();
      EXPECT_EQ(Report(host).plugins().at(0).file, path);
      EXPECT_STREQ(host.open("auto").info().id, "odd:0") << name;
    }
  }
}

TEST_F(Choice, PriorityDecidesWhateverTheFilesAreCalled) {
  add({"a_low", -5});
  add({"z_high", 50});
  add({"m_middle", 20, {"devices=2"}});
  EXPECT_THAT(ids_of(runtime()),
              ElementsAre("z_high:0", "m_middle:0", "m_middle:1", "good:0", "a_low:0"));
}

TEST_F(Choice, VersionsAreComparedAsNumbers) {
  for (const std::string version : {"9.2", "10.2", "10.1.7"}) {
    PluginFixture{"fast", 9, {"label=" + version}, version}.write(plugins / (version + SO));
  }
  EXPECT_EQ(label_of(runtime()), "10.2");
  EXPECT_THAT(ids_of(runtime()), ElementsAre("fast:0", "good:0"));
}

TEST_F(Choice, TheFirstDirectoryWinsAndShadowsTheSecond) {
  PluginFixture{"good", 1, {"label=copy", "marker=" + marker}}.write(scratch / "a_copy" SO);
  options.plugin_paths.push_back(scratch.path());
  EXPECT_THAT(refusal("a_copy" SO, "shadowed"), HasSubstr(plugins / "good" SO));
  EXPECT_FALSE(fs::exists(marker));
  std::swap(options.plugin_paths[0], options.plugin_paths[1]);
  EXPECT_EQ(label_of(runtime()), "copy");
}

TEST_F(Choice, ARefusedCopyShadowsNothing) {
  PluginFixture{"good", 1, {"start=fail"}}.write(scratch / "broken" SO);
  options.plugin_paths.insert(options.plugin_paths.begin(), scratch.path());
  refusal("broken" SO, "start_failed");
}

TEST_F(Choice, ADeviceThatFailsToOpenIsPassedOverAndSaysSo) {
  add({"fast", 9, {"open_device=fail"}});
  const Device device = runtime().open("auto");
  EXPECT_STREQ(device.info().id, "good:0");
  EXPECT_THAT(device.passed_over(), AllOf(HasSubstr("open_failed"), HasSubstr("on purpose")));
}

TEST_F(Choice, EachDeviceHasItsOwnVerdict) {
  for (const std::string fault : {"fail", "segfault"}) {
    add({"three", 9, {"devices=3", "faulty_device=0", "self_test=" + fault}});
    const Runtime host = runtime();
    EXPECT_STREQ(host.open("auto").info().id, "three:1");
    EXPECT_THAT(ids_of(host, "three"), ElementsAre("three:1", "three:2"));
    EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { host.open("three:0"); }), HasSubstr("device 0"));
    EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { host.open("three:3"); }), HasSubstr("0 to 2"));
  }
}

TEST_F(Choice, OnlyWhatARequestNeedsIsTriedAndOnlyOnce) {
  add({"best", 9, {"devices=4", "marker=" + marker}});
  add({"worse", 5, {"marker=" + scratch / "unused"}});
  const Runtime host = runtime();
  host.open("auto");
  host.open("best:0");
  EXPECT_EQ(marks_of(marker, "self_test").size(), 1U);
  EXPECT_FALSE(fs::exists(scratch / "unused"));
}

TEST_F(Choice, ARequestThatMatchesNothingNamesWhatThereIs) {
  write_file(plugins / "half" SO, PluginFixture().bytes().substr(0, 4));
  EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { runtime().open("tpu"); }),
              AllOf(HasSubstr("'tpu'"), HasSubstr(plugins.path()), HasSubstr("good"),
                    HasSubstr("file_truncated")));
  for (const char* request : {"cpu:", ":0", "cpu:-1", "cpu:0:0", "cpu:99999999999"}) {
    EXPECT_THAT(failure_of(BP_INVALID_ARGUMENT, [&] { runtime().open(request); }),
                HasSubstr(request));
  }
}

TEST_F(Choice, MorePluginsThanTheLoaderKeepsCopiesOfCanAllBeOpened) {
  for (int i = 0; i < 36; ++i) add({concat("many", i), 100 - i});
  const Runtime host = runtime();
  EXPECT_EQ(host.devices().size(), 37U);
  EXPECT_STREQ(host.open("many35").info().id, "many35:0");
}

TEST_F(Replacement, ARescanFindsAPluginThatWasDroppedIn) {
  const Runtime host = runtime();
  const Device before = host.open("auto");
  add({"fast", 9});
  EXPECT_STREQ(host.open("auto").info().id, "good:0");
  host.rescan();
  EXPECT_STREQ(host.open("auto").info().id, "fast:0");
  EXPECT_STREQ(before.info().id, "good:0");
}

TEST_F(Replacement, OnlyVettedBytesRunWhenTheFileChangesAfterItsTrial) {
  const PluginFixture bad{"good", 1, {"constructor=segfault", "marker=" + marker}};
  for (const bool by_rename : {false, true}) {
    add({});
    const Runtime host = runtime();
    ASSERT_EQ(host.devices().size(), 1U);
    bad.write(plugins / (by_rename ? "new" : "good" SO));
    if (by_rename) fs::rename(plugins / "new", plugins / "good" SO);
    EXPECT_STREQ(host.open("auto").info().id, "good:0");
    EXPECT_FALSE(fs::exists(marker));
  }
}

TEST_F(Replacement, AFileThatNeedsMoreThanWhenItWasJudgedIsRefusedUntilARescan) {
  add({"fast", 9});
  const Runtime host = runtime();
  host.open("good");
  add({.name = "fast", .priority = 9, .settings = {"marker=" + marker}, .features = "avx4096"});
  EXPECT_THAT(host.open("auto").passed_over(), HasSubstr("file_changed"));
  host.rescan();
  EXPECT_THAT(host.open("auto").passed_over(), HasSubstr("avx4096"));
  EXPECT_FALSE(fs::exists(marker));
}

TEST_F(Replacement, AFileToBeLoadedInPlaceIsRefusedIfItChangedAfterItsTrial) {
  options.load_in_place = true;
  const Runtime host = runtime();
  ASSERT_EQ(host.devices().size(), 1U);
  fs::rename(plugins / "good" SO, plugins / "old");  // Windows replaces no file that is open.
  fs::rename(PluginFixture{"good", 1, {"marker=" + marker}}.write(plugins / "new"),
             plugins / "good" SO);
  EXPECT_THAT(failure_of(BP_NO_DEVICE, [&] { host.open("auto"); }), HasSubstr("file_changed"));
  EXPECT_FALSE(fs::exists(marker));
}

TEST_F(Replacement, ALoadedPluginSurvivesItsReplacementAndARescanLoadsTheNewOneBesideIt) {
  for (const auto& [in_place, by_rename] : {std::pair{false, false}, {false, true}, {true, true}}) {
#if defined(_WIN32) || defined(BACKPLANE_PLAIN_POSIX)
    if (in_place) continue;  // There, the linker has one library for each path.
#endif
    fs::remove(marker);
    options.load_in_place = in_place;
    add({"good", 1, {"label=old", "marker=" + marker}});
    const Runtime host = runtime();
    const Device old = host.open("auto");
    EXPECT_EQ(is_mapped(plugins / "good" SO), in_place);
    PluginFixture{"good", 1, {"label=new"}, "2.0"}.write(plugins / (by_rename ? "new" : "good" SO));
    if (by_rename) fs::rename(plugins / "new", plugins / "good" SO);
    EXPECT_EQ(label_of(host), "old");
    host.rescan();
    EXPECT_EQ(label_of(host), "new");
    host.shutdown();
    EXPECT_EQ(marks_of(marker, "stop").back(), getpid());
    EXPECT_FALSE(is_mapped("good" SO));
  }
}

#if !defined(_WIN32) && !defined(BACKPLANE_PLAIN_POSIX)
TEST_F(Replacement, APluginThatFindsItsLibrariesByItsOwnPlaceSurvivesACopyOverIt) {
  for (const char* needs : {LIBRARY("leaf", "1"), "$ORIGIN/sub/" LIBRARY("leaf", "1"),
                            "${ORIGIN}/" LIBRARY("leaf", "1")}) {
    write_library(plugins / LIBRARY("leaf", "1"), {"version=42"});
    write_library(plugins / "sub/" LIBRARY("leaf", "1"), {"version=42"});
    PluginFixture plugin{
        .settings = {"label=old", "marker=" + marker}, .build = "origin", .needs = needs};
    add(plugin);
    in_child([&] {
      const Runtime host = runtime();
      const Device old = host.open("auto");
      EXPECT_EQ(old.info().memory, 42U);
      write_file(plugins / "good" SO, "");
      EXPECT_EQ(label_of(host), "old");
      plugin.settings = {"label=new"};
      add(plugin);
      host.rescan();
      EXPECT_EQ(label_of(host), "new");
      host.shutdown();
      EXPECT_EQ(marks_of(marker, "stop").back(), getpid());
    });
  }
}
#endif

}  // namespace
}  // namespace backplane::testing
