#include "kernels/status.hpp"

#include <backplane/abi/error.hpp>

namespace backplane::cuda {
namespace {

/// After one of these, all CUDA work in the process fails.
bool is_sticky(cudaError_t code) {
  switch (static_cast<int>(code)) {
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorContextIsDestroyed:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
    // A contained error and a tensor memory leak, for which older toolkits have no names.
    case 226:
    case 721: return true;
    default: return false;
  }
}

bp_status status_of(cudaError_t code) {
  if (is_sticky(code)) return BP_DEVICE_LOST;
  if (code == cudaErrorMemoryAllocation) return BP_OUT_OF_MEMORY;
  return code == cudaErrorCudartUnloading ? BP_SHUT_DOWN : BP_FAILED;
}

}  // namespace

void fail_with(cudaError_t code, const char* action) {
  // Otherwise the runtime would report it again, to a call that has nothing to do with it.
  static_cast<void>(cudaGetLastError());
  fail(status_of(code), "CUDA failed while ", action, ": ", cudaGetErrorString(code), " (",
       cudaGetErrorName(code), ")");
}

}  // namespace backplane::cuda
