// A program's own destructors run while every DLL still works, and need no care. Then ExitProcess
// kills the other threads, and only then runs the DLLs' destructors, a host's before ours. No hook
// of ours could come first, so each call asks instead.
#include "platform/exit_hook.hpp"

#include <windows.h>

extern "C" __declspec(dllimport) BOOLEAN NTAPI RtlDllShutdownInProgress();

namespace backplane::core {

void renew_exit_hook(void (* /*hook*/)()) noexcept {}

bool other_threads_were_killed() noexcept { return RtlDllShutdownInProgress() != 0; }

}  // namespace backplane::core
