/* A whole plugin in C99. It runs RELU on float32, and leaves the rest to the next CPU plugin. It
 * needs no object for itself or its device, and its buffers and constants are plain memory. */
#define _POSIX_C_SOURCE 200809L
#include <backplane/kit/node.h>
#include <backplane/plugin.h>
#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#define posix_memalign(at, alignment, bytes) !(*(at) = _aligned_malloc(bytes, alignment))
#define aligned_free _aligned_free
#else
#define aligned_free free
#endif

struct bp_plugin_queue {
  bp_ticket last_ticket;
};

/* relu(relu(x)) is relu(x), so each output comes straight from an input or a constant. */
struct bp_plugin_plan {
  bp_plugin_queue* queue;
  uint32_t count;
  struct step {
    const float* constant;
    uint32_t input;
    size_t elements;
    float* result; /* Outputs are written last, since one may replace an input. */
  } steps[];
};

static char stateless;

static bp_status allocated(const void* memory, bp_error* error) {
  if (memory == NULL) strcpy(error->text, "out of memory");
  return memory != NULL ? BP_OK : BP_OUT_OF_MEMORY;
}
static void* address_of(bp_plugin_binding place) { return (char*)place.buffer + place.offset; }
static void relu(const float* x, float* y, size_t count) {
  for (size_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? 0 : x[i]; /* NaN stays NaN. */
}

static bp_status start(const bp_host_services* host, bp_plugin** plugin, bp_error* error) {
  return allocated(*plugin = (bp_plugin*)&stateless, error);
}
static void stop(bp_plugin* plugin) {}
static bp_status self_test(bp_plugin* plugin, uint32_t device, bp_error* error) {
  float x[2] = {-1, 2};
  relu(x, x, 2);
  strcpy(error->text, "relu gives wrong values");
  return x[0] == 0 && x[1] == 2 ? BP_OK : BP_FAILED;
}
static bp_status list_devices(bp_plugin* plugin, bp_device_description* devices, uint32_t stride,
                              uint32_t capacity, uint32_t* count, bp_error* error) {
  *count = 1;
  if (capacity > 0) strcpy(devices->name, "RELU in plain C");
  return BP_OK;
}
static bp_status open_device(bp_plugin* plugin, const bp_device_config* config,
                             bp_plugin_device** device, bp_error* error) {
  return allocated(*device = (bp_plugin_device*)&stateless, error);
}
static void close_device(bp_plugin_device* device) {}
static bp_status open_queue(bp_plugin_device* device, bp_plugin_queue** queue, bp_error* error) {
  return allocated(*queue = calloc(1, sizeof **queue), error);
}
static void close_queue(bp_plugin_queue* queue) { free(queue); }
static bp_status wait_on(bp_plugin_queue* queue, bp_ticket ticket, uint64_t ns, bp_error* error) {
  return BP_OK; /* Work is over when the call that queued it returns. */
}

static bp_status allocate(bp_plugin_device* device, uint64_t bytes, bp_plugin_buffer** buffer,
                          bp_error* error) {
  void* memory;
  return allocated(*buffer = posix_memalign(&memory, 64, bytes) ? NULL : memory, error);
}
static void free_buffer(bp_plugin_device* device, bp_plugin_buffer* data) { aligned_free(data); }
static bp_status copy(bp_plugin_queue* queue, const bp_copy* c, bp_ticket* ticket, bp_error* e) {
  memcpy(c->target.buffer ? address_of(c->target) : c->host_target,
         c->source.buffer ? address_of(c->source) : c->host_source, c->bytes);
  *ticket = ++queue->last_ticket;
  return BP_OK;
}
static bp_status create_constant(bp_plugin_device* device, const bp_tensor_type* type,
                                 const void* data, bp_plugin_constant** constant, bp_error* error) {
  const size_t bytes = bp_byte_count(type);
  if ((*constant = malloc(bytes)) != NULL) memcpy(*constant, data, bytes);
  return allocated(*constant, error);
}
static void free_constant(bp_plugin_device* device, bp_plugin_constant* memory) { free(memory); }

static bp_status supports(bp_plugin_device* device, const bp_graph* graph, bp_verdict* verdicts,
                          uint32_t stride, bp_error* error) {
  for (uint32_t i = 0; i < graph->nodes.count; ++i) {
    const bp_node* node = bp_node_at(graph, i);
    bp_verdict* verdict = bp_verdict_at(verdicts, stride, i);
    verdict->accepted =
        node->op == BP_OP_RELU && bp_node_input_type(graph, node, 0)->element == BP_F32;
    if (!verdict->accepted) strcpy(verdict->reason, "this plugin has only RELU on float32");
  }
  return BP_OK;
}
static void release_plan(bp_plugin_plan* plan) {
  for (uint32_t i = 0; i < plan->count; ++i) free(plan->steps[i].result);
  free(plan);
}
static bp_status prepare(bp_plugin_queue* queue, const bp_graph* graph,
                         bp_plugin_constant* const* constants, bp_plugin_plan** made, bp_error* e) {
  bp_plugin_plan* plan = calloc(1, sizeof *plan + graph->outputs.count * sizeof(struct step));
  while (plan != NULL && plan->count < graph->outputs.count) {
    uint32_t id = BP_ITEM(bp_output, graph->outputs, plan->count).tensor;
    const bp_tensor* x;
    while ((x = bp_tensor_at(graph, id))->producer != BP_NONE) {
      id = bp_node_input(graph, bp_node_at(graph, x->producer), 0);
    }
    struct step* step = &plan->steps[plan->count++];
    if (x->constant != BP_NONE) step->constant = (const float*)constants[x->constant];
    while (!step->constant && BP_ITEM(uint32_t, graph->inputs, step->input) != id) ++step->input;
    step->elements = bp_element_count(&x->type);
    if ((step->result = malloc(step->elements * sizeof(float))) == NULL) {
      release_plan(plan);
      plan = NULL;
    }
  }
  if (plan != NULL) plan->queue = queue;
  return allocated(*made = plan, e);
}
static bp_status run(bp_plugin_plan* plan, const bp_plugin_binding* inputs,
                     const bp_plugin_binding* outputs, bp_ticket* ticket, bp_error* error) {
  for (const struct step* s = plan->steps; s < plan->steps + plan->count; ++s) {
    relu(s->constant ? s->constant : address_of(inputs[s->input]), s->result, s->elements);
  }
  for (const struct step* s = plan->steps; s < plan->steps + plan->count; ++s) {
    memcpy(address_of(*outputs++), s->result, s->elements * sizeof(float));
  }
  *ticket = ++plan->queue->last_ticket;
  return BP_OK;
}
static const void* find_extension(bp_plugin* plugin, const char* name) { return NULL; }

BP_DEFINE_PLUGIN {
  /* clang-format off */
  static const bp_plugin_table table = {BP_PLUGIN_TABLE_HEAD, start, stop, self_test, list_devices,
    open_device, close_device, open_queue, close_queue, wait_on, allocate, free_buffer, copy,
    create_constant, free_constant, supports, prepare, run, release_plan, find_extension};
  /* clang-format on */
  return &table;
}
