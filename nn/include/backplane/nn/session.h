/* A session runs one model on one device, and sends the nodes that the device declines to the CPU.
 *
 * It prepares a plan for each set of input shapes that it meets, and keeps the latest. Where data
 * decides a shape or a branch, each region up to there has its own. All plans share one copy of the
 * weights. Runs from several threads go side by side, each on a queue of its own. */
#ifndef BACKPLANE_NN_SESSION_H
#define BACKPLANE_NN_SESSION_H

#include <backplane/host/memory.h>
#include <backplane/nn/model.h>

typedef bp_handle bp_session;

enum {
  /* A node that the device declines is an error, BP_UNSUPPORTED. */
  BP_SESSION_NO_FALLBACK = 1 << 0,
  /* After a run gives BP_DEVICE_LOST, the next one opens the device again. The session keeps a copy
   * of the weights on the host for this. */
  BP_SESSION_RECOVER = 1 << 1
};

typedef struct bp_session_options {
  uint32_t size;
  uint32_t flags;
  bp_precision precision;
  /* The most plans that each of the session's queues keeps for one region. By default 64. */
  uint32_t plan_limit;
} bp_session_options;

/* The session needs neither handle again. Release the model, and the weights leave the host's
 * memory as the first run moves them to the device. */
BP_API bp_status bp_session_create(bp_device device, bp_model model,
                                   const bp_session_options* options, bp_session* session);

/* On a CPU, packs the weights now, on all threads, so that the first run need not. Release the
 * model before, or they are held twice. It plans for made-up extents where the model leaves them
 * free, and leaves whatever fails with those to the first run. */
BP_API bp_status bp_session_preload(bp_session session);

/* A new handle to the session's device, which is another one after each recovery. */
BP_API bp_status bp_session_get_device(bp_session session, bp_device* device);

/* One input of a run: dense, row-major, and of exactly the element type that the model declares.
 * A sequence is one named argument for each item, or one with the element type 0 if it is empty. An
 * optional input may be left out. This struct never grows. */
typedef struct bp_argument {
  /* If NULL or empty, the first of the model's inputs that no other argument takes. */
  const char* name;
  bp_tensor_type type;
  /* Either host memory, which is only read, and only during the call... */
  const void* data;
  uint64_t bytes;
  /* ...or, if `place.buffer` is not 0, a place on the session's device. */
  bp_binding place;
} bp_argument;

enum {
  /* Each result is a new buffer of the session's device. A decoder's keys and values may share an
   * allocation, which is freed with the last of them. */
  BP_RUN_RESULTS_ON_DEVICE = 1 << 0,
  /* The run follows what `stream` holds now, and the stream's later work follows the run. With
   * BP_RUN_RESULTS_ON_DEVICE the call then does not wait, and a later run or bp_session_trim
   * reports its failure. Needs BP_FEATURE_STREAMS. */
  BP_RUN_ON_STREAM = 1 << 1
};

typedef struct bp_run_options {
  uint32_t size;
  uint32_t flags;
  /* The outputs to compute, in the order wanted. By default all, in the model's order. */
  const char* const* output_names;
  uint32_t output_name_count;
  uint32_t reserved;
  void* stream;
} bp_run_options;

/* Runs the model and waits for it. `result_count` is the number of outputs asked for. Release each
 * result's owner; after a failure they are all 0. */
BP_API bp_status bp_session_run(bp_session session, const bp_argument* arguments,
                                uint32_t argument_count, const bp_run_options* options,
                                bp_result* results, uint32_t result_count);

/* Prepares the plan that such a run would start with, and runs nothing. Only an argument that
 * decides a shape or a branch needs its data or place. */
BP_API bp_status bp_session_plan(bp_session session, const bp_argument* arguments,
                                 uint32_t argument_count, const bp_run_options* options);

/* Asks the session's runs in progress to end early with BP_CANCELLED, and returns at once. */
BP_API bp_status bp_session_cancel(bp_session session);

/* Drops the plans and queues that no run is using, and trims the session's devices. */
BP_API bp_status bp_session_trim(bp_session session);

#endif
