/* A runtime finds, vets and loads plugins, and owns the thread pool. A process may have several. */
#ifndef BACKPLANE_HOST_RUNTIME_H
#define BACKPLANE_HOST_RUNTIME_H

#include <backplane/host/handle.h>

/* Any thread may call it, until the runtime is shut down or gone. It must not call Backplane. */
typedef void (*bp_log_callback)(void* user, bp_log_level level, const char* text);

enum {
  /* Load plugins without trying them in the helper process first. Also BACKPLANE_SKIP_TRIALS=1. */
  BP_RUNTIME_SKIP_TRIALS = 1 << 0,
  /* Load each plugin from its file and not from a sealed copy, for profilers and debuggers. Also
   * BACKPLANE_LOAD_IN_PLACE=1. */
  BP_RUNTIME_LOAD_IN_PLACE = 1 << 1
};

typedef struct bp_runtime_options {
  uint32_t size;
  uint32_t flags;
  /* Directories of plugins or single plugin files; the first wins a tie. By default those in
   * BACKPLANE_PLUGIN_PATH, else `backplane/` beside the core library. */
  const char* const* plugin_paths;
  uint32_t plugin_path_count;
  /* Further places that hold vendor libraries, such as a Python site-packages or a conda prefix. */
  uint32_t library_path_count;
  const char* const* library_paths;
  /* At most 1024. By default BACKPLANE_THREADS, else the cores that affinity and quota allow. */
  uint32_t threads;
  /* The deadline of each probe and trial in the helper process. */
  uint32_t trial_timeout_ms;
  /* Without a callback nothing is printed, unless `log_level` or BACKPLANE_LOG (error, warning,
   * info or debug) asks for messages on standard error. */
  bp_log_callback log;
  void* log_user;
  /* The most detailed level to report. By default BACKPLANE_LOG's, else BP_LOG_WARNING. */
  bp_log_level log_level;
  uint32_t reserved;
} bp_runtime_options;

/* Loads nothing and starts no thread. The runtime ends at its shutdown, or when its handle and all
 * the objects made from it have been released. */
BP_API bp_status bp_runtime_create(const bp_runtime_options* options, bp_runtime* runtime);

/* Refuses new work, waits for calls in progress, drains the queues, releases plans, constants,
 * buffers, queues and devices, then stops and unloads the plugins, the newest first. A plugin with
 * memory on loan stays until the loan is released. From then on the runtime's handles give
 * BP_SHUT_DOWN, and need only be released. Shutting down again does nothing. */
BP_API bp_status bp_runtime_shutdown(bp_runtime runtime);

/* Reads the plugin paths again and forgets earlier probes and trials, those of other processes too.
 * Open devices go on. */
BP_API bp_status bp_runtime_rescan(bp_runtime runtime);

/* Stops and unloads one plugin, which a later open may load again. If it is in use this gives
 * BP_IN_USE, and the message lists what holds it. A plugin that is not loaded is left so.
 * A name that no plugin has gives BP_INVALID_ARGUMENT. */
BP_API bp_status bp_runtime_unload(bp_runtime runtime, const char* plugin);

#endif
