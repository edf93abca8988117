#pragma once

namespace backplane::testing {

/// What a fragile plugin does when the first element of a run's input has this value.
enum class Fault {
  segfault = 1001,
  abort,
  exit,
  hang,           ///< In the call.
  hang_in_queue,  ///< The call returns, and its work never ends.
  sticky_error,
  late_error,  ///< The next wait fails, and the device stays usable.
  scribble,    ///< Overwrites shared memory, with the second element as the seed.
  babble,      ///< Writes nonsense to its socket.
  log,
  await_cancel,
  illegal_access,  ///< Only on a GPU.
};

constexpr float trigger(Fault fault) { return static_cast<float>(static_cast<int>(fault)); }

}  // namespace backplane::testing
