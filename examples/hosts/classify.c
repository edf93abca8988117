/* Classifies the first picture of the demo's test set: classify_c examples/demo */

#include <backplane/nn.h>
#include <stdio.h>
#include <stdlib.h>

enum { PIXELS = 28 * 28 };

static void check(bp_status status) {
  if (status == BP_OK) return;
  fprintf(stderr, "%s\n", bp_last_error());
  exit(1);
}

/* A record is a label and then the pixels. */
static void read_image(const char* path, float* image) {
  unsigned char record[1 + PIXELS];
  FILE* file = fopen(path, "rb");
  if (file == NULL || fread(record, sizeof record, 1, file) != 1) {
    fprintf(stderr, "cannot read %s\n", path);
    exit(1);
  }
  fclose(file);
  for (int i = 0; i < PIXELS; ++i) image[i] = (float)record[1 + i] / 255;
}

int main(int count, char** words) {
  const char* folder = count > 1 ? words[1] : ".";
  char path[4096];
  float image[PIXELS];
  snprintf(path, sizeof path, "%s/test.bin", folder);
  read_image(path, image);

  bp_runtime runtime;
  bp_device device;
  bp_model model;
  bp_session session;
  snprintf(path, sizeof path, "%s/classifier.onnx", folder);
  check(bp_runtime_create(NULL, &runtime));
  check(bp_device_open(runtime, NULL, NULL, &device));
  check(bp_model_load(path, &model));
  check(bp_session_create(device, model, NULL, &session));

  const bp_argument input = {
      .type = {BP_F32, 4, {1, 1, 28, 28}}, .data = image, .bytes = sizeof image};
  bp_result result;
  check(bp_session_run(session, &input, 1, NULL, &result, 1));

  const float* scores = result.data;
  int best = 0;
  for (int i = 1; i < result.type.shape[1]; ++i) best = scores[i] > scores[best] ? i : best;
  bp_device_info info = {.size = sizeof info};
  check(bp_device_get_info(device, &info));
  printf("class %d on %s\n", best, info.id);

  /* Any order will do. */
  bp_release(runtime);
  bp_release(device);
  bp_release(model);
  bp_release(session);
  bp_release(result.owner);
  return 0;
}
