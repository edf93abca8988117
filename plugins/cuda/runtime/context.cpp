#include "runtime/context.hpp"

#include <dlfcn.h>

#include <backplane/abi/error.hpp>

namespace backplane::cuda {
namespace {

/// Not through the runtime, which would make the first GPU's context current in passing.
template <class Function>
void find_in_driver(const char* name, Function*& function) {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (driver == nullptr) fail(BP_NO_DEVICE, "there is no CUDA driver: ", dlerror());
  function = reinterpret_cast<Function*>(dlsym(driver, name));
  dlclose(driver);
  if (function == nullptr) fail(BP_FAILED, "the CUDA driver lacks ", name);
}

/// The driver's codes for these calls are also the runtime's.
void check_driver(CUresult code, const char* action) {
  check(static_cast<cudaError_t>(code), action);
}

}  // namespace

Context::Context(int ordinal) : ordinal_(ordinal) {
  CUresult (*get_device)(CUdevice*, int) = nullptr;
  CUresult (*retain)(CUcontext*, CUdevice) = nullptr;
  CUresult (*start)(unsigned) = nullptr;
  find_in_driver("cuInit", start);
  find_in_driver("cuDeviceGet", get_device);
  find_in_driver("cuDevicePrimaryCtxRetain", retain);
  find_in_driver("cuDevicePrimaryCtxRelease_v2", release_);
  find_in_driver("cuCtxPushCurrent_v2", push_);
  find_in_driver("cuCtxPopCurrent_v2", pop_);
  find_in_driver("cuThreadExchangeStreamCaptureMode", exchange_capture_mode_);
  check_driver(start(0), "starting the driver");
  check_driver(get_device(&device_, ordinal), "finding the GPU");
  check_driver(retain(&handle_, device_), "making a context");
}

Context::~Context() { release_(device_); }

Context::Scope::Scope(const Context& context) noexcept
    : context_(context), pushed_(context.push_(context.handle_) == CUDA_SUCCESS) {
  context_.exchange_capture_mode_(&capture_mode_);
}

Context::Scope::~Scope() {
  context_.exchange_capture_mode_(&capture_mode_);
  CUcontext ours = nullptr;
  if (pushed_) context_.pop_(&ours);
}

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "making a stream");
  return OwnedStream(stream);
}

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "making an event");
  return OwnedEvent(event);
}

}  // namespace backplane::cuda
