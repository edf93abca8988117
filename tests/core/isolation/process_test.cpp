#include <csignal>
#include <filesystem>
#include <thread>

#include "support/files.hpp"
#include "workers.hpp"

namespace backplane::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

#if defined(__linux__)
TEST(Worker, HoldsThePluginAndItsLibrariesInPlaceOfTheHost) {
  const Relu relu(Runtime(fragile_runtime()).open("fragile_old", isolated()));
  relu.verify();
  for (const char* file : {"libbackplane_fragile_old", "libfragile_vendor"}) {
    EXPECT_TRUE(has_mapped(worker_of(getpid()), file)) << file;
    EXPECT_FALSE(has_mapped(getpid(), file)) << file;
  }
}
#endif

TEST(Worker, EndsWhenItsDeviceIsClosed) {
  const Runtime runtime(fragile_runtime());
  Relu(runtime.open("cpu", isolated())).verify();
  EXPECT_THAT(children_of(getpid()), IsEmpty());
#if defined(__linux__)
  EXPECT_FALSE(has_mapped(getpid(), " rw-s "));
#endif
}

TEST(Worker, EndsAtShutdown) {
  const Runtime runtime(fragile_runtime());
  const Relu relu(runtime.open("cpu", isolated()));
  runtime.shutdown();
  EXPECT_THAT(children_of(getpid()), IsEmpty());
}

TEST(Worker, OutlivesTheThreadThatStartedIt) {
  Device device;
  std::thread([&] { device = Runtime(fragile_runtime()).open("cpu", isolated()); }).join();
  std::this_thread::sleep_for(300ms);
  Relu(std::move(device)).verify();
}

#if defined(__linux__)
TEST(Worker, DiesWithAKilledHostAndLeavesNoFile) {
  const TemporaryDirectory home;
  int ready[2];
  ASSERT_EQ(pipe(ready), 0);
  const pid_t host = fork();
  if (host == 0) {
    for (const char* name : {"HOME", "TMPDIR", "XDG_RUNTIME_DIR"}) {
      setenv(name, home.path().c_str(), 1);
    }
    failure_of([&] {
      const Relu relu(Runtime(fragile_runtime()).open("fragile:0", isolated()));
      close(ready[1]);
      relu({trigger(Fault::hang), 0, 0});
    });
    _exit(1);
  }
  close(ready[1]);
  char nothing = 0;
  ASSERT_EQ(read(ready[0], &nothing, 1), 0);
  close(ready[0]);

  const pid_t worker = worker_of(host);
  const pid_t supervisor = children_of(host).front();
#if !defined(BACKPLANE_PLAIN_POSIX)
  EXPECT_FALSE(has_mapped(worker, "/dev/shm"));
#endif
  kill(host, SIGKILL);
  waitpid(host, nullptr, 0);
  EXPECT_TRUE(eventually([&] { return !is_running(worker) && !is_running(supervisor); }));
#if !defined(BACKPLANE_PLAIN_POSIX)  // There, the plugin's copy stays until the next host.
  EXPECT_TRUE(std::filesystem::is_empty(home.path()));
#endif
}

TEST(Worker, IsUntouchedByAForkedChildOfTheHost) {
  auto relu = std::make_unique<Relu>(Runtime(fragile_runtime()).open("cpu", isolated()));
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = failure_of([&] { relu->verify(); }).starts_with("BP_FORKED");
    relu.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  relu->verify();
}

TEST(Worker, HasItsCrashNamedThoughTheHostIgnoresSigchld) {
  const auto previous = std::signal(SIGCHLD, SIG_IGN);
  const Relu relu(Runtime(fragile_runtime()).open("fragile:0", isolated()));
  EXPECT_THAT(failure_of([&] { relu({trigger(Fault::segfault), 0, 0}); }), HasSubstr("SIGSEGV"));
  std::signal(SIGCHLD, previous);
}

TEST(Worker, LetsPluginsWhoseLibrariesClashWorkSideBySide) {
  const Runtime runtime(fragile_runtime());
  const Relu first(runtime.open("fragile_old"));
  EXPECT_THAT(failure_of([&] { runtime.open("fragile_new"); }),
              AllOf(StartsWith("BP_NO_DEVICE"), HasSubstr("--isolate")));
  const Relu second(runtime.open("fragile_new", isolated()));
  first.verify();
  second.verify();
}
#endif

}  // namespace
}  // namespace backplane::testing
