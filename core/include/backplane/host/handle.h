/* Handles, errors, and the rules that hold for every function of the host API.
 *
 * Any thread may call any function at any time. A handle that is stale, released twice or of the
 * wrong kind gives BP_INVALID_HANDLE. Handles may be released in any order, since each object keeps
 * alive what it needs. No pointer argument is used after its call returns, unless the function says
 * that it borrows. A function that fails sets its handle results to 0.
 *
 * A struct that starts with `size` grows at the end in later releases. Zero it, set `size` to its
 * sizeof, and set what you need: zero always means the default. Options may be NULL. A field, flag
 * or number from a later release gives BP_UNSUPPORTED, and in a result such fields are zero.
 *
 * A function that gives text takes (text, capacity, length). It stores as much as fits, with a NUL,
 * and sets `length`, unless that is NULL, to the whole text's length without the NUL. */
#ifndef BACKPLANE_HOST_HANDLE_H
#define BACKPLANE_HOST_HANDLE_H

#include <backplane/abi/types.h>

#if !defined(_WIN32)
#define BP_DETAIL_VISIBLE __attribute__((visibility("default")))
#elif defined(BP_BUILDING_LIBRARY)
#define BP_DETAIL_VISIBLE __declspec(dllexport)
#else
#define BP_DETAIL_VISIBLE
#endif

#if defined(__cplusplus)
#define BP_API extern "C" BP_DETAIL_VISIBLE
#else
#define BP_API BP_DETAIL_VISIBLE
#endif

/* 0 is never a live handle, and a released handle's value is never given out again. */
typedef uint64_t bp_handle;
typedef bp_handle bp_runtime;
typedef bp_handle bp_device;
typedef bp_handle bp_queue;
typedef bp_handle bp_buffer;
typedef bp_handle bp_loan;
typedef bp_handle bp_constant;
typedef bp_handle bp_builder;
typedef bp_handle bp_plan;

/* Gives up a handle of any kind. The object lives on while calls and queued work use it, so memory
 * that it borrowed may still be in use when this returns. Releasing 0 does nothing, and releasing
 * after a shutdown or during exit is fine. */
BP_API bp_status bp_release(bp_handle handle);

/* Another handle to the same object, to be released on its own. */
BP_API bp_status bp_duplicate(bp_handle handle, bp_handle* duplicate);

/* A new handle to the runtime of any of its objects. */
BP_API bp_status bp_get_runtime(bp_handle handle, bp_runtime* runtime);

/* The message of this thread's latest failure. It is valid until the thread's next failure. */
BP_API const char* bp_last_error(void);

/* Sets that message, as a callback does before it returns a failure. */
BP_API void bp_set_last_error(const char* text);

/* Such as "BP_DEVICE_LOST". */
BP_API const char* bp_status_name(bp_status status);

/* The version of these headers: 10000 major + 100 minor + patch. */
#define BP_VERSION 10100

/* The version of the library that is running, as such a number, and as text such as "1.2.0". */
BP_API uint32_t bp_version_number(void);
BP_API const char* bp_version(void);

#endif
