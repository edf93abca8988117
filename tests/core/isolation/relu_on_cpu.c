#include <stddef.h>

#pragma GCC visibility push(default)
const char* FRAGILE_RELU(const float* x, float* y, size_t count) {
  for (size_t i = 0; i < count; ++i) y[i] = x[i] > 0 ? x[i] : 0;
  return NULL;
}
