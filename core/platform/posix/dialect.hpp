// What each Unix does in its own way. Where Linux has a better one, the plain one is in this
// folder.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <string>

#include "platform/descriptor.hpp"

namespace backplane::core {

/// For a supervisor: from now on, whatever its worker leaves behind becomes its own child.
void adopt_orphans();
/// Kills those, even in another session. Without it, only the worker's process group is killed.
void kill_orphans();
/// For a worker: it is killed if its supervisor is.
void die_with_parent();

/// A file of that size that has no name. Without one, errno has the cause.
Descriptor nameless_memory(std::size_t bytes);

void name_thread(pthread_t thread, const char* name) noexcept;

/// The file of a handle from dlopen.
std::string path_of_library(void* handle);

}  // namespace backplane::core
