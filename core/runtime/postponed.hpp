// Under Windows's loader lock, a plugin that joins a thread of its own would wait for ever.
#pragma once

#include "runtime/object.hpp"

namespace backplane::core {

/// Waits for the queue's work, and keeps the queue and the device from being closed.
void postpone_closing(const Owners& owners) noexcept;

/// Closes those that nothing else holds. The caller is outside the lock, and holds back the exit.
void close_postponed() noexcept;

}  // namespace backplane::core
