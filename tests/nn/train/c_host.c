/* Fits a line through the C API alone. Exits with 0 if it finds the slopes. */
#include <backplane/backplane.h>
#include <backplane/train.h>
#include <math.h>
#include <stdio.h>

static bp_status forward(void* user, bp_trace trace, bp_builder graph, const uint32_t* inputs,
                         uint32_t input_count, uint32_t* output) {
  const int64_t shape[] = {2, 1};
  uint32_t operands[] = {inputs[0], BP_NONE};
  const bp_status status =
      bp_trace_weight(trace, "slopes", shape, 2, BP_INIT_UNIFORM, 0.1, &operands[1]);
  (void)user;
  (void)input_count;
  if (status != BP_OK) return status;
  return bp_builder_add_node(graph, BP_OP_MATMUL, operands, 2, NULL, 0, output);
}

int main(void) {
  const float points[] = {1, 0, 0, 1, 1, 1};
  const float heights[] = {2, -3, -1};
  const bp_argument batch[] = {
      {.type = {BP_F32, 2, {3, 2}}, .data = points, .bytes = sizeof points},
      {.type = {BP_F32, 1, {3}}, .data = heights, .bytes = sizeof heights}};
  const bp_network network = {
      .size = sizeof network, .input_count = 1, .inputs = &batch[0].type, .forward = forward};
  const bp_trainer_options options = {
      .size = sizeof options, .loss = BP_LOSS_MEAN_SQUARED_ERROR, .rate = 0.5};
  bp_runtime runtime = 0;
  bp_device device = 0;
  bp_trainer trainer = 0;
  float slopes[2] = {0};

  bp_status status = bp_runtime_create(NULL, &runtime);
  if (status == BP_OK) status = bp_device_open(runtime, "auto", NULL, &device);
  if (status == BP_OK) status = bp_trainer_create(device, &network, &options, &trainer);
  for (int step = 0; step < 50 && status == BP_OK; ++step) {
    status = bp_trainer_step(trainer, batch, 2, NULL);
  }
  if (status == BP_OK) status = bp_trainer_read_weight(trainer, "slopes", slopes, 2);
  if (status != BP_OK) fprintf(stderr, "%s\n", bp_last_error());
  printf("slopes %g and %g\n", slopes[0], slopes[1]);

  bp_release(trainer);
  bp_release(device);
  bp_release(runtime);
  return fabsf(slopes[0] - 2) < 1e-4F && fabsf(slopes[1] + 3) < 1e-4F ? 0 : 1;
}
