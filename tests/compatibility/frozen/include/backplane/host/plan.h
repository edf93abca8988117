/* A plan is a graph prepared for one queue. */
#ifndef BACKPLANE_HOST_PLAN_H
#define BACKPLANE_HOST_PLAN_H

#include <backplane/host/builder.h>
#include <backplane/host/memory.h>

/* Fills one verdict for each of the graph's `count` nodes; they lie `stride` bytes apart. A
 * composite is accepted if the device can run it or its expansion. */
BP_API bp_status bp_device_supports(bp_device device, bp_builder graph, bp_verdict* verdicts,
                                    uint32_t stride, uint32_t count);

/* Takes one constant of the queue's device for each of the graph's, with the same type. The plan
 * holds them, and does not need the builder again. If the device declines a node this gives
 * BP_UNSUPPORTED, naming each. Nodes that no output depends on are dropped first. */
BP_API bp_status bp_plan_create(bp_queue queue, bp_builder graph, const bp_constant* constants,
                                uint32_t constant_count, bp_plan* plan);

/* The scratch memory that a run needs, beyond buffers and constants. A queue's plans share it, and
 * it is taken at the first run. Needs BP_FEATURE_MEMORY_CONTROL. */
BP_API bp_status bp_plan_get_scratch(bp_plan plan, uint64_t* bytes);

/* Queues a run; on a CPU it is over when the call returns. Each binding is the start of a dense
 * tensor, at a multiple of its element's size; that of an empty tensor is ignored. Inputs may
 * overlap each other. An output that replaces an input has that input's binding, and no other
 * output overlaps anything. `ticket` may be NULL. */
BP_API bp_status bp_plan_run(bp_plan plan, const bp_binding* inputs, uint32_t input_count,
                             const bp_binding* outputs, uint32_t output_count, bp_ticket* ticket);

/* Runs the plan, waits for it, and then reports the time of each step on this thread. Without
 * BP_FEATURE_PROFILE the whole run is one step. */
BP_API bp_status bp_plan_profile(bp_plan plan, const bp_binding* inputs, uint32_t input_count,
                                 const bp_binding* outputs, uint32_t output_count,
                                 bp_profile_callback report, void* user);

#endif
