#pragma once

#include <cuda_runtime_api.h>

namespace backplane::cuda {

/// Throws the Error that stands for a failed CUDA call. `action` reads as in "copying".
[[noreturn]] void fail_with(cudaError_t code, const char* action);

inline void check(cudaError_t code, const char* action) {
  if (code != cudaSuccess) fail_with(code, action);
}

}  // namespace backplane::cuda
