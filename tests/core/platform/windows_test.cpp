// Exit, Ctrl-C, files and limits on Windows.
#include <gmock/gmock.h>

#include <thread>

#include "platform/atomic_file.hpp"
#include "platform/file.hpp"
#include "platform/limits.hpp"
#include "support/failure.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace backplane::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const char* const generic_plugin = "lib/backplane/libbackplane_cpu_generic.so";
const char* const slow_plugin = "tests/slow/libbackplane_slow.so";

void expect_ending(const char* plugin, const char* place, const char* ending, const char* words) {
  const ProcessResult result =
      run_process({build_path("tests/engine_host"), build_path(plugin), place, ending});
  EXPECT_EQ(result.status, 42) << plugin << ", " << place << ", " << ending;
  EXPECT_EQ(result.out + result.err, words) << plugin << ", " << place << ", " << ending;
}

TEST(DllHost, GetsAStatusInItsDestructorAfterTheOtherThreadsWereKilled) {
  for (const char* ending : {"return", "ExitProcess", "other_thread"}) {
    for (int round = 0; round < 3; ++round) {
      expect_ending(generic_plugin, "here", ending, "BP_SHUT_DOWN\n");
      expect_ending(slow_plugin, "here", ending, "BP_SHUT_DOWN\n");
    }
    expect_ending(generic_plugin, "isolated", ending, "BP_SHUT_DOWN\n");
  }
}

TEST(DllHost, CanWorkAndShutDownInsideFreeLibrary) {
  for (const char* place : {"here", "isolated"}) {
    for (const char* ending : {"free", "free_unused"}) {
      expect_ending(generic_plugin, place, ending, "right\n");
    }
  }
}

TEST(DllHost, CanShutDownAPluginThatHasThreadsInsideFreeLibrary) {
  for (const char* place : {"here", "isolated"})
    expect_ending(slow_plugin, place, "free", "right\n");
}

TEST(CtrlC, CancelsAgainAndAgainAndStillReachesTheHostsHandler) {
  // In a console of its own, so that nothing else is interrupted.
  std::string command = '"' + build_path("tests/engine_host") + "\" interrupt";
  STARTUPINFOA start{};
  start.cb = sizeof start;
  PROCESS_INFORMATION host{};
  ASSERT_TRUE(CreateProcessA(nullptr, command.data(), nullptr, nullptr, FALSE, CREATE_NO_WINDOW,
                             nullptr, nullptr, &start, &host));
  WaitForSingleObject(host.hProcess, INFINITE);
  DWORD status = 0;
  GetExitCodeProcess(host.hProcess, &status);
  EXPECT_EQ(status, 42U);
}

class AtomicFile : public ::testing::Test {
 protected:
  AtomicFile() { write("old"); }
  void write(std::string_view text) const { core::write_atomically(path, {&text, 1}); }
  HANDLE hold() const {
    return CreateFileA(path.c_str(), GENERIC_READ, FILE_SHARE_READ, nullptr, OPEN_EXISTING, 0,
                       nullptr);
  }

  TemporaryDirectory directory;
  std::string path = directory / "重み.safetensors";
};

TEST_F(AtomicFile, WaitsForAReaderThatLetsGo) {
  const std::jthread reader([file = hold()] {
    Sleep(100);
    CloseHandle(file);
  });
  write("new");
  EXPECT_EQ(read_file(path), "new");
}

TEST_F(AtomicFile, StaysWholeAndAloneIfItCannotBeReplaced) {
  HANDLE file = hold();
  EXPECT_THAT(failure_of([&] { write("new"); }), HasSubstr("unchanged"));
  CloseHandle(file);
  EXPECT_EQ(read_file(path), "old");
  EXPECT_THAT(*core::list_directory(directory.path()), ElementsAre("重み.safetensors"));
}

TEST(Paths, AreAbsoluteOnlyWithADriveOrAServer) {
  for (const char* path : {"C:/a", R"(c:\a)", R"(\\server\share)"}) {
    EXPECT_TRUE(core::is_absolute(path)) << path;
  }
  for (const char* path : {"", ".", "a/b", "C:a", "/a", R"(\a)"}) {
    EXPECT_FALSE(core::is_absolute(path)) << path;
  }
  EXPECT_EQ(core::absolute_path(R"(C:\a\.\b\..\c\)"), "C:/a/c");
}

TEST(Cores, FollowTheAffinityMask) {
  DWORD_PTR before = 0;
  DWORD_PTR system = 0;
  ASSERT_TRUE(GetProcessAffinityMask(GetCurrentProcess(), &before, &system));
  ASSERT_TRUE(SetProcessAffinityMask(GetCurrentProcess(), before & (0 - before)));
  EXPECT_EQ(core::usable_cores(), 1U);
  SetProcessAffinityMask(GetCurrentProcess(), before);
}

}  // namespace
}  // namespace backplane::testing
