#include "platform/supervisor.hpp"

#include <cstdio>
#include <cstdlib>

#include "platform/windows/win32.hpp"

namespace backplane::core {

Channel become_supervised_worker(int host) {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX);
  _set_error_mode(_OUT_TO_STDERR);
  SetUnhandledExceptionFilter([](EXCEPTION_POINTERS* crash) -> LONG {
    leave_worker(static_cast<int>(crash->ExceptionRecord->ExceptionCode));
  });
  // A vendor's library that opens its parts by name is not to look on PATH either.
  SetDefaultDllDirectories(LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  for (std::FILE* stream : {stdout, stderr}) std::setvbuf(stream, nullptr, _IONBF, 0);
  if (!SetHandleInformation(handle_of(host), HANDLE_FLAG_INHERIT, 0)) {
    fail_system(BP_FAILED, "reach the host");
  }
  return Channel(Descriptor(host));
}

void leave_worker(int status) {
  for (;;) TerminateProcess(GetCurrentProcess(), static_cast<UINT>(status));
}

}  // namespace backplane::core
