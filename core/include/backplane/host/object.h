/* Gives the objects of libbackplane_nn handles with the core's guarantees. bp_release releases
 * them, and a shutdown waits for their calls and then destroys them before anything else. This
 * header is for C++ only, is not installed, and may change in any release. */
#ifndef BACKPLANE_HOST_OBJECT_H
#define BACKPLANE_HOST_OBJECT_H

#include <backplane/abi/table.h>
#include <backplane/host/memory.h>

/* Its address tells one kind from another. It must outlive the objects. */
typedef struct bp_object_kind {
  uint32_t size;
  const char* name; /* For messages, such as "session". */
  /* Called once, when no call uses the object any more, but not once the process is exiting. */
  void (*destroy)(void* object);
  /* Of the library that has this kind. The core refuses any release but its own. */
  uint32_t release = BP_VERSION;
} bp_object_kind;

/* The object joins the runtime of `parent`, which is any of that runtime's handles, or no runtime
 * if that is 0. On failure the caller still owns it. */
BP_API bp_status bp_object_create(bp_handle parent, const bp_object_kind* kind, void* object,
                                  bp_handle* handle);

/* Brackets one call on the object, which stays alive in between. Each successful enter is matched
 * by exactly one leave, on the same thread. */
BP_API bp_status bp_object_enter(bp_handle handle, const bp_object_kind* kind, void** object);
BP_API void bp_object_leave(bp_handle handle);

/* Lets a library fail the work up to a ticket once that is over, without waiting for it now. The
 * callback is called once, under no lock of the core's. With `has_run` it is called by the first
 * wait or read that covers the ticket, which then gives the callback's failure; the first wins.
 * Without, and with its result ignored, it is called when a wait reports a failure of the queue's
 * own, or when the queue ends, though not once the process is exiting. */
typedef bp_status (*bp_verdict_callback)(void* user, int has_run, bp_error* error);
BP_API bp_status bp_queue_defer_verdict(bp_queue queue, bp_ticket ticket,
                                        bp_verdict_callback callback, void* user);

/* Makes a buffer of some of another's bytes, without a call to the plugin. The memory is freed when
 * the whole and all of its slices have been released. */
BP_API bp_status bp_buffer_slice(bp_buffer whole, uint64_t offset, uint64_t bytes,
                                 bp_buffer* slice);

/* The reverse, so that one copy can serve many places of `bytes` each. If they lie in one buffer or
 * its slices, each `pitch` after the one before, it gives a slice from the first to the end of the
 * last. Otherwise it gives 0. */
BP_API bp_status bp_buffer_join(const bp_binding* places, uint32_t count, uint64_t bytes,
                                uint64_t pitch, bp_buffer* joined);

/* Sends a message to the runtime's log. */
BP_API bp_status bp_runtime_log(bp_runtime runtime, bp_log_level level, const char* text);

#endif
