#include "runtime/context.hpp"

#include <backplane/abi/error.hpp>
#include <backplane/kit/system.hpp>

namespace backplane::cuda {
namespace {

#if defined(_WIN32)
constexpr const char* driver_file = "nvcuda.dll";
#else
constexpr const char* driver_file = "libcuda.so.1";
#endif

template <class Function>
void find_in_driver(const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(kit::find_vendor_symbol(driver_file, "CUDA driver", name));
  if (function == nullptr) fail(BP_FAILED, "the CUDA driver lacks ", name);
}

}  // namespace

Driver::Driver() {
  decltype(&cuInit) start = nullptr;
  find_in_driver("cuInit", start);
  find_in_driver("cuDeviceGetCount", count_devices);
  find_in_driver("cuDeviceGet", get_device);
  find_in_driver("cuDeviceGetName", get_name);
  find_in_driver("cuDeviceTotalMem_v2", get_memory);
  find_in_driver("cuDevicePrimaryCtxRetain", retain);
  find_in_driver("cuDevicePrimaryCtxRelease_v2", release);
  find_in_driver("cuCtxPushCurrent_v2", push);
  find_in_driver("cuCtxPopCurrent_v2", pop);
  find_in_driver("cuThreadExchangeStreamCaptureMode", exchange_capture_mode);
  check(start(0), "starting the driver");
}

Context::Context(int ordinal) : ordinal_(ordinal) {
  check(driver_.get_device(&device_, ordinal), "finding the GPU");
  check(driver_.retain(&handle_, device_), "making a context");
}

Context::~Context() { driver_.release(device_); }

Context::Scope::Scope(const Context& context) noexcept
    : driver_(context.driver_), pushed_(driver_.push(context.handle_) == CUDA_SUCCESS) {
  driver_.exchange_capture_mode(&capture_mode_);
}

Context::Scope::~Scope() {
  driver_.exchange_capture_mode(&capture_mode_);
  CUcontext ours = nullptr;
  if (pushed_) driver_.pop(&ours);
}

OwnedStream make_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, flags), "making a stream");
  return OwnedStream(stream);
}

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "making an event");
  return OwnedEvent(event);
}

}  // namespace backplane::cuda
