/* Buffers, constants and copies. Wherever a ticket is given back, its pointer may be NULL. */
#ifndef BACKPLANE_HOST_MEMORY_H
#define BACKPLANE_HOST_MEMORY_H

#include <backplane/host/handle.h>

/* With BP_FEATURE_HOST_MEMORY the two are the same. Without it, a buffer of host memory can only be
 * an end of a copy; when allocated, it is pinned, and such a copy is asynchronous. */
typedef uint32_t bp_memory_kind;
enum { BP_MEMORY_DEVICE = 0, BP_MEMORY_HOST = 1 };

/* A place in a buffer. This struct never grows. */
typedef struct bp_binding {
  bp_buffer buffer;
  uint64_t offset;
} bp_binding;

/* The contents are undefined. */
BP_API bp_status bp_buffer_allocate(bp_device device, bp_memory_kind kind, uint64_t bytes,
                                    bp_buffer* buffer);

/* Makes a buffer of the host's own memory, without a copy. `release`, unless it is NULL, is called
 * once, from any thread, when the buffer is released and the work that might use it is over; or at
 * shutdown. It is not called if this function fails, nor once the process is exiting. Without it,
 * wait for that work before freeing the memory. */
typedef void (*bp_release_callback)(void* user);
BP_API bp_status bp_buffer_borrow(bp_device device, bp_memory_kind kind, void* address,
                                  uint64_t bytes, bp_release_callback release, void* user,
                                  bp_buffer* buffer);

/* Lends the buffer's memory to the host. The address is valid until the loan is released, even
 * after the buffer is released or the runtime is shut down. `kind` is the address space that the
 * host expects. Wait for the work on the buffer before touching it. */
BP_API bp_status bp_buffer_lend(bp_buffer buffer, bp_memory_kind kind, void** address,
                                bp_loan* loan);

BP_API bp_status bp_buffer_get_size(bp_buffer buffer, uint64_t* bytes);

/* A tensor that never changes, such as a weight. The data is copied, and all the device's plans
 * share that copy. */
BP_API bp_status bp_constant_create(bp_device device, const bp_tensor_type* type, const void* data,
                                    uint64_t bytes, bp_constant* constant);

/* Queues a copy from the host. The data has been taken when the call returns. */
BP_API bp_status bp_queue_write(bp_queue queue, bp_buffer target, uint64_t offset, const void* data,
                                uint64_t bytes, bp_ticket* ticket);

/* Waits for the queue's earlier work, reports its failure if any, and fills `data`. */
BP_API bp_status bp_queue_read(bp_queue queue, bp_buffer source, uint64_t offset, void* data,
                               uint64_t bytes);

/* Queues a copy between two places on the queue's device that do not overlap. */
BP_API bp_status bp_queue_copy(bp_queue queue, bp_buffer target, uint64_t target_offset,
                               bp_buffer source, uint64_t source_offset, uint64_t bytes,
                               bp_ticket* ticket);

#endif
