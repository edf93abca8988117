#pragma once

#include "platform/child_process.hpp"

namespace backplane::core {

/// The other side of ChildProcess, which gives `host` as the program's last argument. It returns
/// in the worker, with its channel to the host, and a crash there leaves no dump and no dialog.
///
/// Except on Windows, it splits this process. The supervisor runs no foreign code. It collects what
/// the worker prints, kills it when the host asks or dies, kills whatever it started, and tells the
/// host how it ended.
Channel become_supervised_worker(int host);

/// Ends the worker at once, without the exit handlers of whatever it has loaded.
[[noreturn]] void leave_worker(int status);

}  // namespace backplane::core
