/* Computes on the device that is named, in this process and isolated, and prints the device. */
#include <backplane/backplane.h>
#include <stdio.h>
#include <stdlib.h>

static void check(bp_status status) {
  if (status == BP_OK) return;
  fprintf(stderr, "%s\n", bp_last_error());
  exit(1);
}

static void compute(bp_device device) {
  const bp_tensor_type type = {BP_F32, 1, {2}};
  float values[] = {-1, 2};
  bp_builder graph = 0;
  uint32_t x = 0;
  uint32_t y = 0;
  check(bp_builder_create(&graph));
  check(bp_builder_add_input(graph, &type, &x));
  check(bp_builder_add_node(graph, BP_OP_RELU, &x, 1, NULL, 0, &y));
  check(bp_builder_add_output(graph, y, BP_NONE));

  bp_queue queue = 0;
  bp_plan plan = 0;
  bp_binding input = {0, 0};
  bp_binding output = {0, 0};
  check(bp_queue_create(device, &queue));
  check(bp_plan_create(queue, graph, NULL, 0, &plan));
  check(bp_buffer_allocate(device, BP_MEMORY_DEVICE, sizeof values, &input.buffer));
  check(bp_buffer_allocate(device, BP_MEMORY_DEVICE, sizeof values, &output.buffer));
  check(bp_queue_write(queue, input.buffer, 0, values, sizeof values, NULL));
  check(bp_plan_run(plan, &input, 1, &output, 1, NULL));
  check(bp_queue_read(queue, output.buffer, 0, values, sizeof values));
  if (values[0] != 0 || values[1] != 2) exit(2);
}

int main(int argc, char** argv) {
  bp_runtime runtime = 0;
  bp_device device = 0;
  bp_device_options options = {.size = sizeof options};
  check(bp_runtime_create(NULL, &runtime));
  for (int isolated = 0; isolated < 2; ++isolated) {
    options.flags = isolated ? BP_DEVICE_ISOLATED : 0;
    check(bp_device_open(runtime, argc > 1 ? argv[1] : NULL, &options, &device));
    compute(device);
  }
  bp_device_info info = {.size = sizeof info};
  check(bp_device_get_info(device, &info));
  puts(info.id);
  check(bp_runtime_shutdown(runtime));
  return 0;
}
