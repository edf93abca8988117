#pragma once

#include <functional>
#include <memory>
#include <string>

#include "platform/channel.hpp"

namespace backplane::core {

/// The helper program at work in one of its modes, or a copy of this process.
///
/// Its end can be told whatever the host does about SIGCHLD, and neither the worker nor its own
/// children outlive this object or the host: a supervisor process sees to that (see
/// supervisor.hpp), or on Windows a job object. It does not depend on the thread that started it.
class ChildProcess {
 public:
  struct Ending {
    std::string how;                ///< Such as "was killed by SIGSEGV" or "exited with status 3".
    std::string output;             ///< The last lines that the worker printed.
    std::string fatal_signal = {};  ///< Such as "signal 6 (Aborted)", if one ended it.
    bool succeeded = false;
  };

  /// The program inherits no descriptors. Throws BP_FAILED or a Shortage.
  ChildProcess(const std::string& program, const std::string& mode);
  /// Forks, so this process must have one thread. Windows instead runs the program again, up to its
  /// first call of this, so whatever differs between calls has to go through the channel.
  /// All that the worker prints goes to standard error. `work` should end the process, which
  /// otherwise exits with status 1.
  explicit ChildProcess(const std::function<void(Channel&)>& work);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  /// Kills the worker and waits for it. In a forked child of the host it only closes descriptors.
  ~ChildProcess();

  Channel& channel() { return channel_; }
  /// Waits for the worker's end, and says whether that came by the deadline.
  bool ends_by(Deadline deadline) const noexcept;

  /// The worker's next message; nothing if it ends, sends garbage or misses the deadline.
  std::optional<Message> receive(Deadline deadline);

  /// Kills the worker without waiting for it.
  void let_go() noexcept;

  /// Kills the worker unless it has ended, and waits until it is gone. Call it once.
  Ending end();

 private:
  struct State;

  Channel channel_;
  std::unique_ptr<State> state_;
};

}  // namespace backplane::core
