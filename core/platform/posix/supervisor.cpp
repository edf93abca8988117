#include "platform/supervisor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <backplane/abi/error.hpp>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "platform/posix/dialect.hpp"
#include "platform/posix/streams.hpp"
#include "platform/posix/system_error.hpp"

namespace backplane::core {
namespace {

/// The end of what the worker printed.
class Tail {
 public:
  explicit Tail(Descriptor pipe) : pipe_(std::move(pipe)) {
    fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
  }

  int descriptor() const { return pipe_.get(); }
  const std::string& text() const { return text_; }

  void read_some() {
    constexpr std::size_t kept = 600;
    char bytes[1U << 16U];
    const ssize_t got = read(pipe_.get(), bytes, sizeof bytes);
    if (got == 0) pipe_ = Descriptor();
    if (got > 0) text_.append(bytes, static_cast<std::size_t>(got));
    if (text_.size() > kept) text_.erase(0, text_.size() - kept);
  }

 private:
  Descriptor pipe_;
  std::string text_;
};

std::string describe(int status) {
  if (WIFEXITED(status)) return concat("exited with status ", WEXITSTATUS(status));
  const int number = WTERMSIG(status);
  constexpr std::pair<int, const char*> names[] = {
      {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGHUP, "HUP"},   {SIGILL, "ILL"},
      {SIGINT, "INT"},   {SIGKILL, "KILL"}, {SIGPIPE, "PIPE"}, {SIGSEGV, "SEGV"}, {SIGSYS, "SYS"},
      {SIGTERM, "TERM"}, {SIGTRAP, "TRAP"}, {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}};
  for (const auto& [each, name] : names) {
    if (each != number) continue;
    return concat("was killed by SIG", name, " (signal ", number, ", ", strsignal(number), ")");
  }
  return concat("was killed by signal ", number);
}

std::string fatal_signal(int status) {
  if (!WIFSIGNALED(status)) return "";
  return concat("signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ')');
}

/// It stays a zombie, so that its number cannot be given to another process yet.
bool has_ended(pid_t worker) {
  siginfo_t info{};
  return waitid(P_PID, worker, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

/// The end of a socket pair to which each SIGCHLD sends a byte.
int child_bell = -1;

void ring_child_bell(int /*signal*/) {
  const int error = errno;
  send(child_bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
  errno = error;
}

void watch(pid_t worker, pid_t host, Tail& tail) {
  // A forked child of the host keeps the lifeline open, so the host's death is also polled for.
  constexpr int interval_ms = 100;
  const auto [bell, signalled] = socket_pair();
  child_bell = bell.get();
  std::signal(SIGCHLD, ring_child_bell);
  while (!has_ended(worker) && getppid() == host) {
    pollfd watched[] = {{lifeline_descriptor, POLLIN, 0},
                        {signalled.get(), POLLIN, 0},
                        {tail.descriptor(), POLLIN, 0}};
    poll(watched, 3, interval_ms);
    char byte = 0;
    if (watched[0].revents != 0) break;
    if (watched[1].revents != 0 && read(signalled.get(), &byte, 1) < 0) break;
    if (watched[2].revents != 0) tail.read_some();
  }
  std::signal(SIGCHLD, SIG_DFL);
}

[[noreturn]] void supervise(pid_t worker, pid_t host, Tail tail) {
  watch(worker, host, tail);
  kill(-worker, SIGKILL);
  kill(worker, SIGKILL);
  int status = 0;
  waitpid(worker, &status, 0);
  kill_orphans();
  tail.read_some();
  Channel(Descriptor(lifeline_descriptor))
      .send({describe(status), tail.text(), fatal_signal(status), status == 0 ? "succeeded" : ""});
  _exit(0);
}

}  // namespace

Channel become_supervised_worker(int host) {
  // A driver opens dozens of files, and the host's soft limit is no fact about the plugin.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  Descriptor channel(channel_descriptor);
  int output[2];
  if (pipe(output) != 0) fail_system(BP_FAILED, "make a pipe");
  Descriptor reading(output[0]);
  Descriptor writing(output[1]);
  adopt_orphans();

  const pid_t supervisor = getpid();
  const pid_t worker = fork();
  if (worker < 0) fail_system(BP_FAILED, "fork");
  if (worker > 0) {
    setpgid(worker, worker);
    channel = Descriptor();
    writing = Descriptor();
    supervise(worker, host, Tail(std::move(reading)));
  }

  setpgid(0, 0);
  die_with_parent();
  if (getppid() != supervisor) _exit(1);
  close(lifeline_descriptor);
  fcntl(channel.get(), F_SETFD, FD_CLOEXEC);
  dup2(writing.get(), STDOUT_FILENO);
  dup2(writing.get(), STDERR_FILENO);
  setvbuf(stdout, nullptr, _IOLBF, 0);
  // A crash here is an expected result: it leaves no core file, and no sanitizer disguises it.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) std::signal(fault, SIG_DFL);
  return Channel(std::move(channel));
}

void leave_worker(int status) { _exit(status); }

}  // namespace backplane::core
