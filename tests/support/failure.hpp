// What a piece of a test throws, as a value to match.
#pragma once

#include <backplane/host/handle.h>

#include <backplane/abi/error.hpp>
#include <functional>

namespace backplane::testing {

/// The message is left in bp_last_error.
template <class Body>
bp_status status_of(Body&& body) {
  return capture_status(body, bp_set_last_error);
}

/// As in "BP_BAD_FILE: it is empty"; "BP_OK" if the body does not throw.
inline std::string failure_of(const std::function<void()>& body) {
  std::string message;
  const bp_status status =
      capture_status(body, [&](const char* text) { message = concat(": ", text); });
  return bp_status_name(status) + message;
}

}  // namespace backplane::testing
