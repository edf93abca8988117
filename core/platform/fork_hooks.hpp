#pragma once

#include <pthread.h>

namespace backplane::core {

/// Each runs on the forking thread, at every fork for the rest of the process's life.
inline void add_fork_hooks(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

}  // namespace backplane::core
