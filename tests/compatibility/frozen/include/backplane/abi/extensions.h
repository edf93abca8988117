/* Optional tables, found by name. The number in a name is that table's major version; within it a
 * table grows at the end. Every function of a table that is offered must be set. The rules at the
 * top of table.h apply here too. */
#ifndef BACKPLANE_ABI_EXTENSIONS_H
#define BACKPLANE_ABI_EXTENSIONS_H

#include <backplane/abi/table.h>

/* Buffers that the host can address. On a device without BP_TRAIT_HOST_MEMORY they serve only as
 * the ends of copies, which can then be asynchronous. `free` releases them, and leaves wrapped
 * memory alone. */
#define BP_EXTENSION_HOST_MEMORY "backplane.host_memory.1"
typedef struct bp_host_memory_extension {
  uint32_t size;
  /* Pinned memory, where the device gains by it. */
  bp_status (*allocate)(bp_plugin_device* device, uint64_t bytes, bp_plugin_buffer** buffer,
                        bp_error* error);
  bp_status (*wrap)(bp_plugin_device* device, void* address, uint64_t bytes,
                    bp_plugin_buffer** buffer, bp_error* error);
  /* Of a buffer from this table, or of any buffer on a device with BP_TRAIT_HOST_MEMORY. */
  void* (*address)(bp_plugin_device* device, bp_plugin_buffer* buffer);
} bp_host_memory_extension;

/* Device memory shared with other libraries, such as CUDA device pointers. */
#define BP_EXTENSION_DEVICE_MEMORY "backplane.device_memory.1"
typedef struct bp_device_memory_extension {
  uint32_t size;
  bp_status (*wrap)(bp_plugin_device* device, void* address, uint64_t bytes,
                    bp_plugin_buffer** buffer, bp_error* error);
  /* Of a buffer from `wrap` or from the main table's `allocate`. */
  void* (*address)(bp_plugin_device* device, bp_plugin_buffer* buffer);
} bp_device_memory_extension;

/* Native streams shared with other libraries, such as cudaStream_t. None of these blocks. */
#define BP_EXTENSION_STREAMS "backplane.streams.1"
typedef struct bp_streams_extension {
  uint32_t size;
  /* A queue that submits to the host's stream, and leaves it open when closed. */
  bp_status (*open_queue)(bp_plugin_device* device, void* stream, bp_plugin_queue** queue,
                          bp_error* error);
  /* The queue's later work waits for what the stream holds now. */
  bp_status (*follow)(bp_plugin_queue* queue, void* stream, bp_error* error);
  /* The stream's later work waits for what the queue holds now. */
  bp_status (*lead)(bp_plugin_queue* queue, void* stream, bp_error* error);
} bp_streams_extension;

/* Ordering between two queues of one device. Without it, the core waits on the host. */
#define BP_EXTENSION_EVENTS "backplane.events.1"
typedef struct bp_events_extension {
  uint32_t size;
  /* The later work of `queue` waits for a ticket of `other`. This is a call on `queue`, and may
   * overlap with calls on `other`, which may be closed as soon as that ticket has passed. */
  bp_status (*wait_for)(bp_plugin_queue* queue, bp_plugin_queue* other, bp_ticket ticket,
                        bp_error* error);
} bp_events_extension;

/* Offering this table also promises to keep to bp_device_config's memory limit. */
#define BP_EXTENSION_MEMORY_CONTROL "backplane.memory_control.1"
typedef struct bp_memory_control_extension {
  uint32_t size;
  bp_status (*stats)(bp_plugin_device* device, bp_memory_stats* stats, bp_error* error);
  /* Gives back an idle queue's scratch memory, and whatever its device has cached. Plans stay
   * valid, and take what they need at their next run. */
  bp_status (*trim)(bp_plugin_queue* queue, bp_error* error);
  /* The scratch memory that the plan's queue must have for a run. Preparing does not take it. */
  uint64_t (*plan_scratch)(bp_plugin_plan* plan);
} bp_memory_control_extension;

#define BP_EXTENSION_CANCEL "backplane.cancel.1"
typedef struct bp_cancel_extension {
  uint32_t size;
  /* Asks the runs that have begun or are queued to end early, and returns at once. One that does
   * gives BP_CANCELLED, from `run` or from `wait`. Later runs are not affected. Like `wait`, this
   * may overlap with other calls on the queue. */
  void (*cancel)(bp_plugin_queue* queue);
} bp_cancel_extension;

#define BP_EXTENSION_PROFILE "backplane.profile.1"
typedef struct bp_profile_extension {
  uint32_t size;
  /* Like `run`, but waits for the end, and then reports each step on the caller's thread. */
  bp_status (*profile)(bp_plugin_plan* plan, const bp_plugin_binding* inputs,
                       const bp_plugin_binding* outputs, bp_profile_callback report, void* user,
                       bp_error* error);
} bp_profile_extension;

#endif
