#include "platform/child_process.hpp"

#include <algorithm>
#include <backplane/abi/error.hpp>
#include <cstdio>
#include <cstring>
#include <cwchar>
#include <random>

#include "platform/supervisor.hpp"
#include "platform/thread.hpp"
#include "platform/windows/win32.hpp"

namespace backplane::core {
namespace {

/// How long a killed worker may take to go. One that is stuck in a driver is left to the system.
Deadline end_of_grace() { return Deadline::clock::now() + std::chrono::seconds(5); }

/// A copy of this program finds this, and then its channel, as the title that it was started with.
/// Unlike a variable, a title is not passed on, and unlike an argument it is never parsed.
constexpr std::wstring_view worker_title = L"backplane worker ";

struct Pipe {
  Descriptor ours;    ///< Overlapped.
  Descriptor theirs;  ///< Inheritable.
};

/// Only a named pipe can be waited on with a deadline. It has room for no client but ours.
Pipe make_pipe(DWORD their_flags) {
  constexpr DWORD capacity = 1U << 16U;
  const std::wstring name =
      widen(concat(R"(\\.\pipe\backplane-)", GetCurrentProcessId(), '-', std::random_device()()));
  Pipe pipe;
  pipe.ours = adopt(CreateNamedPipeW(
      name.c_str(), PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE,
      PIPE_REJECT_REMOTE_CLIENTS, 1, capacity, capacity, 0, nullptr));
  SECURITY_ATTRIBUTES inheritable{sizeof inheritable, nullptr, TRUE};
  if (pipe.ours) {
    pipe.theirs = adopt(CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, 0, &inheritable,
                                    OPEN_EXISTING, their_flags, nullptr));
  }
  if (!pipe.theirs) fail_system(BP_FAILED, "connect to a helper process");
  return pipe;
}

/// Its processes die with its last handle, and so with the host, and show no dialog if they crash.
Descriptor make_job() {
  Descriptor job = adopt(CreateJobObjectW(nullptr, nullptr));
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
  limits.BasicLimitInformation.LimitFlags =
      JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
  if (!job || !SetInformationJobObject(handle_of(job), JobObjectExtendedLimitInformation, &limits,
                                       sizeof limits)) {
    fail_system(BP_FAILED, "make a job object");
  }
  return job;
}

/// The process is in the job from its first instant, and inherits only the two handles. It has no
/// console, so that a Ctrl-C for the host cannot pass as a plugin's crash.
Descriptor spawn(const std::string& program, std::wstring command, std::wstring title, HANDLE job,
                 HANDLE channel, HANDLE output) {
  SIZE_T size = 0;
  InitializeProcThreadAttributeList(nullptr, 2, 0, &size);
  std::vector<std::byte> room(size);
  STARTUPINFOEXW start{};
  start.StartupInfo.cb = sizeof start;
  start.StartupInfo.lpTitle = title.data();
  start.StartupInfo.dwFlags = STARTF_USESTDHANDLES | STARTF_FORCEOFFFEEDBACK;
  start.StartupInfo.hStdOutput = start.StartupInfo.hStdError = output;
  start.lpAttributeList = reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(room.data());
  const std::wstring file = system_path(program);

  constexpr DWORD_PTR job_list = 0x0002000D;  // PROC_THREAD_ATTRIBUTE_JOB_LIST
  HANDLE inherited[] = {channel, output};
  const auto set = [&](DWORD_PTR attribute, void* value, SIZE_T bytes) {
    return UpdateProcThreadAttribute(start.lpAttributeList, 0, attribute, value, bytes, nullptr,
                                     nullptr);
  };
  PROCESS_INFORMATION process{};
  if (!InitializeProcThreadAttributeList(start.lpAttributeList, 2, 0, &size) ||
      !set(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, inherited, sizeof inherited) ||
      !set(job_list, &job, sizeof job) ||
      !CreateProcessW(file.c_str(), command.data(), nullptr, nullptr, TRUE,
                      EXTENDED_STARTUPINFO_PRESENT | DETACHED_PROCESS, nullptr, nullptr,
                      &start.StartupInfo, &process)) {
    fail_system(BP_FAILED, "start", program);
  }
  DeleteProcThreadAttributeList(start.lpAttributeList);
  CloseHandle(process.hThread);
  return adopt(process.hProcess);
}

/// Such as "exception 0xC0000005 (access violation)", or empty for a status of the worker's own.
std::string exception_in(DWORD status) {
  constexpr std::pair<DWORD, const char*> names[] = {{0xC0000005, "access violation"},
                                                     {0xC0000006, "in-page error"},
                                                     {0xC000001D, "illegal instruction"},
                                                     {0xC0000094, "integer division by zero"},
                                                     {0xC00000FD, "stack overflow"},
                                                     {0xC0000135, "a DLL is missing"},
                                                     {0xC0000374, "heap corruption"},
                                                     {0xC0000409, "abort or fail-fast"},
                                                     {0x80000003, "breakpoint"},
                                                     {0x20474343, "uncaught C++ exception"},
                                                     {0xE06D7363, "uncaught C++ exception"}};
  char code[32];
  std::snprintf(code, sizeof code, "exception 0x%08lX", status);
  for (const auto& [number, name] : names) {
    if (number == status) return concat(code, " (", name, ')');
  }
  return status >> 28U == 0xC ? code : "";
}

/// In a copy of this program, this does the work and never returns.
void work_if_copy(const std::function<void(Channel&)>& work) {
  STARTUPINFOW start{};
  GetStartupInfoW(&start);
  if (start.lpTitle == nullptr || !std::wstring_view(start.lpTitle).starts_with(worker_title)) {
    return;
  }
  const auto supervised = [&] {
    Channel channel = become_supervised_worker(std::stoi(start.lpTitle + worker_title.size()));
    work(channel);
  };
  capture_status(supervised, [](const char* text) { std::fprintf(stderr, "%s\n", text); });
  leave_worker(1);
}

}  // namespace

struct ChildProcess::State {
  Descriptor job = make_job();
  Descriptor process;
  Descriptor output;
  bool echoes = false;  ///< Whether the output goes to standard error, and not to `tail`.
  WorkerThread reader;  ///< Without one, the output waits in its pipe.
  Descriptor reaped = adopt(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  char tail[600] = {};
  std::size_t tail_size = 0;

  /// `command` is given the number of the worker's channel.
  template <class Command>
  Channel start(const std::string& program, Command&& command) {
    Pipe channel = make_pipe(FILE_FLAG_OVERLAPPED);
    Pipe printed = make_pipe(0);
    if (!reaped) fail_system(BP_FAILED, "start", program);
    const std::wstring number = std::to_wstring(channel.theirs.get());
    process = spawn(program, command(number), std::wstring(worker_title) + number, handle_of(job),
                    handle_of(channel.theirs), handle_of(printed.theirs));
    output = std::move(printed.ours);
    const auto read = [](void* self) -> void* {
      static_cast<State*>(self)->read_output();
      return nullptr;
    };
    reader.start(read, this, "backplane output");
    return Channel(std::move(channel.ours), process.get());
  }

  void read_output() noexcept {
    char bytes[4096];
    while (const std::size_t count = read_pipe(handle_of(output), bytes, sizeof bytes,
                                               Deadline::max(), handle_of(reaped))) {
      DWORD written = 0;
      if (echoes) {
        WriteFile(GetStdHandle(STD_ERROR_HANDLE), bytes, static_cast<DWORD>(count), &written,
                  nullptr);
        continue;
      }
      const std::size_t added = std::min(count, sizeof tail);
      const std::size_t kept = std::min(tail_size, sizeof tail - added);
      std::memmove(tail, tail + tail_size - kept, kept);
      std::memcpy(tail + kept, bytes + count - added, added);
      tail_size = kept + added;
    }
  }

  /// After the job was told to end.
  void reap() noexcept {
    const Deadline deadline = end_of_grace();
    WaitForSingleObject(handle_of(process), milliseconds_until(deadline));
    // A job cannot be waited on.
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION counts{};
    while (QueryInformationJobObject(handle_of(job), JobObjectBasicAccountingInformation, &counts,
                                     sizeof counts, nullptr) &&
           counts.ActiveProcesses > 0 && Deadline::clock::now() < deadline) {
      Sleep(1);
    }
    SetEvent(handle_of(reaped));
    reader.join();
    read_output();
    job = Descriptor();
  }
};

ChildProcess::ChildProcess(const std::string& program, const std::string& mode)
    : state_(std::make_unique<State>()) {
  channel_ = state_->start(program, [&](const std::wstring& channel) {
    return widen(concat("backplane-helper ", mode, " " BACKPLANE_VERSION " ")) + channel;
  });
}

ChildProcess::ChildProcess(const std::function<void(Channel&)>& work) {
  work_if_copy(work);
  state_ = std::make_unique<State>();
  state_->echoes = true;
  channel_ = state_->start(file_of(nullptr), [](const std::wstring&) { return GetCommandLineW(); });
}

ChildProcess::~ChildProcess() {
  if (!state_->job) return;
  let_go();
  state_->reap();
}

bool ChildProcess::ends_by(Deadline deadline) const noexcept {
  return WaitForSingleObject(handle_of(state_->process), milliseconds_until(deadline)) ==
         WAIT_OBJECT_0;
}

std::optional<Message> ChildProcess::receive(Deadline deadline) {
  return channel_.receive(deadline, state_->process.get());
}

void ChildProcess::let_go() noexcept {
  if (state_->job) TerminateJobObject(handle_of(state_->job), ERROR_PROCESS_ABORTED);
}

ChildProcess::Ending ChildProcess::end() {
  if (!state_->job) return {"has ended", ""};
  // A process's pipes close before it ends, and killing it in between would replace its status.
  if (channel_.has_input()) ends_by(Deadline::clock::now() + std::chrono::seconds(1));
  let_go();
  state_->reap();
  DWORD status = 0;
  GetExitCodeProcess(handle_of(state_->process), &status);
  std::string output(state_->tail, state_->tail_size);
  std::erase(output, '\r');
  const std::string exception = exception_in(status);
  if (!exception.empty()) return {"crashed with " + exception, output, exception};
  if (status == ERROR_PROCESS_ABORTED || status == STILL_ACTIVE) return {"was killed", output};
  return {concat("exited with status ", status), output, "", status == 0};
}

}  // namespace backplane::core
