#include "platform/child_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <backplane/abi/error.hpp>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "platform/fork.hpp"
#include "platform/posix/streams.hpp"
#include "platform/posix/system_error.hpp"
#include "platform/supervisor.hpp"

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): not on macOS.

namespace backplane::core {
namespace {

/// How long a killed worker may take to go. One that is stuck in a driver is left to the system.
Deadline end_of_grace() { return Deadline::clock::now() + std::chrono::seconds(5); }

/// The program gets `descriptors` in order from channel_descriptor, and none of the host's signal
/// settings. Its own process group keeps a Ctrl-C for the host from passing as a plugin's crash.
pid_t spawn(const std::string& program, const std::string& mode,
            const std::vector<int>& descriptors) {
  const int first = channel_descriptor;
  const int end = first + static_cast<int>(descriptors.size());
  // Copies above the target numbers, so that placing one cannot overwrite another.
  std::vector<Descriptor> copies;
  copies.reserve(descriptors.size());
  for (const int descriptor : descriptors) {
    if (!copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, end))) {
      fail_system(BP_FAILED, "start " + program);
    }
  }
  const std::string host = std::to_string(getpid());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = 0;
  const auto note = [&error](int result) { error = error != 0 ? error : result; };
  int target = first;
  for (const Descriptor& copy : copies) {
    note(posix_spawn_file_actions_adddup2(&actions, copy.get(), target++));
  }
  short flags = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP;
#if defined(POSIX_SPAWN_CLOEXEC_DEFAULT)
  flags |= POSIX_SPAWN_CLOEXEC_DEFAULT;
#else
  note(posix_spawn_file_actions_addclosefrom_np(&actions, end));
#endif
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    note(posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0));
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, flags);

  const char* words[] = {program.c_str(), mode.c_str(), BACKPLANE_VERSION, host.c_str(), nullptr};
  pid_t child = 0;
  if (error == 0) {
    error =
        posix_spawn(&child, words[0], &actions, &attributes, const_cast<char**>(words), environ);
  }
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  errno = error;
  if (error != 0) fail_system(BP_FAILED, "start " + program);
  return child;
}

/// The forked child's counterpart of the helper's main function.
[[noreturn]] void run_forked(const std::function<void(Channel&)>& work, pid_t host,
                             Descriptor far_channel, Descriptor far_lifeline) {
  const auto supervised = [&] {
    // Copies above the target numbers, so that placing one cannot overwrite another.
    const auto copy = [](int number) {
      return fcntl(number, F_DUPFD_CLOEXEC, lifeline_descriptor + 1);
    };
    const Descriptor output(copy(STDERR_FILENO));
    {
      const Descriptor channel(copy(std::exchange(far_channel, {}).get()));
      const Descriptor lifeline(copy(std::exchange(far_lifeline, {}).get()));
      dup2(channel.get(), channel_descriptor);
      dup2(lifeline.get(), lifeline_descriptor);
    }
    // Were it ignored, the supervisor could not read the worker's status.
    std::signal(SIGCHLD, SIG_DFL);
    Channel channel = become_supervised_worker(host);
    dup2(output.get(), STDOUT_FILENO);
    dup2(output.get(), STDERR_FILENO);
    work(channel);
  };
  capture_status(supervised, [](const char* text) { std::fprintf(stderr, "%s\n", text); });
  leave_worker(1);
}

}  // namespace

struct ChildProcess::State {
  Channel lifeline;  ///< To the supervisor. It becomes readable when the worker has ended.
  pid_t supervisor = 0;
  std::uint32_t generation = fork_generation();

  bool is_ours() const noexcept { return supervisor != 0 && generation == fork_generation(); }

  void reap() noexcept {
    if (!is_ours()) return;
    // While the lifeline is silent the supervisor lives, so its number is still its own.
    if (!await_input(lifeline.socket(), end_of_grace())) kill(supervisor, SIGKILL);
    // This fails harmlessly if the host ignores SIGCHLD or has collected the process itself.
    while (waitpid(supervisor, nullptr, 0) < 0 && errno == EINTR) {
    }
    supervisor = 0;
  }
};

ChildProcess::ChildProcess(const std::string& program, const std::string& mode)
    : state_(std::make_unique<State>()) {
  auto [channel, far_channel] = socket_pair();
  auto [lifeline, far_lifeline] = socket_pair();
  state_->supervisor = spawn(program, mode, {far_channel.get(), far_lifeline.get()});
  channel_ = Channel(std::move(channel), state_->supervisor);
  state_->lifeline = Channel(std::move(lifeline), state_->supervisor);
}

ChildProcess::ChildProcess(const std::function<void(Channel&)>& work)
    : state_(std::make_unique<State>()) {
  auto [channel, far_channel] = socket_pair();
  auto [lifeline, far_lifeline] = socket_pair();
  std::fflush(nullptr);
  const pid_t host = getpid();
  const pid_t child = fork();
  if (child < 0) fail_system(BP_FAILED, "fork");
  if (child == 0) {
    channel = Descriptor();
    lifeline = Descriptor();
    run_forked(work, host, std::move(far_channel), std::move(far_lifeline));
  }
  state_->supervisor = child;
  channel_ = Channel(std::move(channel), child);
  state_->lifeline = Channel(std::move(lifeline), child);
}

ChildProcess::~ChildProcess() {
  let_go();
  state_->reap();
}

bool ChildProcess::ends_by(Deadline deadline) const noexcept {
  return await_input(state_->lifeline.socket(), deadline);
}

std::optional<Message> ChildProcess::receive(Deadline deadline) {
  return channel_.receive(deadline, state_->lifeline.socket());
}

void ChildProcess::let_go() noexcept {
  if (state_->is_ours()) shutdown(state_->lifeline.socket(), SHUT_WR);
}

ChildProcess::Ending ChildProcess::end() {
  if (!state_->is_ours()) return {"has ended", ""};
  let_go();
  const Deadline deadline = end_of_grace();
  const std::optional<Message> report = state_->lifeline.receive(deadline);
  if (Deadline::clock::now() >= deadline) kill(state_->supervisor, SIGKILL);
  state_->reap();
  if (!report || report->size() != 4) return {"ended without a word", ""};
  return {(*report)[0], (*report)[1], (*report)[2], !(*report)[3].empty()};
}

}  // namespace backplane::core
