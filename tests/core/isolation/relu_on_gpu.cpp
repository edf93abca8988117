// Uses the CUDA driver alone, so that it builds without a toolkit.
#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

#include "fault.hpp"

namespace {

constexpr const char* kernel = R"(
.version 6.0
.target sm_50
.address_size 64
.visible .entry relu(.param .u64 values) {
  .reg .u32 %index;
  .reg .u64 %base, %place;
  .reg .f32 %value;
  ld.param.u64 %base, [values];
  mov.u32 %index, %ctaid.x;
  mad.wide.u32 %place, %index, 4, %base;
  ld.global.f32 %value, [%place];
  max.f32 %value, %value, 0f00000000;
  st.global.f32 [%place], %value;
  ret;
})";

/// Keeps the first error, and makes no call after it.
class Driver {
 public:
  template <class... Arguments>
  void operator()(const char* function, Arguments... arguments) {
    if (error_ != nullptr) return;
    const int status = reinterpret_cast<int (*)(Arguments...)>(find(function))(arguments...);
    if (status == 0) return;
    reinterpret_cast<int (*)(int, const char**)>(find("cuGetErrorName"))(status, &error_);
    if (error_ == nullptr) error_ = function;
  }

  const char* error() const { return error_; }

 private:
  void* find(const char* function) const { return dlsym(library_, function); }

  void* library_ = dlopen("libcuda.so.1", RTLD_NOW);
  const char* error_ = library_ != nullptr ? nullptr : "there is no CUDA driver";
};

}  // namespace

extern "C" const char* FRAGILE_RELU(const float* x, float* y, std::size_t count) {
  using backplane::testing::Fault;
  Driver cuda;
  void* context = nullptr;
  void* module = nullptr;
  void* function = nullptr;
  std::uint64_t memory = 0;
  cuda("cuInit", 0U);
  cuda("cuDevicePrimaryCtxRetain", &context, 0);
  cuda("cuCtxSetCurrent", context);
  cuda("cuModuleLoadData", &module, kernel);
  cuda("cuModuleGetFunction", &function, module, "relu");
  cuda("cuMemAlloc_v2", &memory, count * sizeof *x);
  cuda("cuMemcpyHtoD_v2", memory, x, count * sizeof *x);

  std::uint64_t address = x[0] == trigger(Fault::illegal_access) ? 64 : memory;
  void* parameters[] = {&address};
  cuda("cuLaunchKernel", function, static_cast<unsigned>(count), 1U, 1U, 1U, 1U, 1U, 0U, nullptr,
       parameters, nullptr);
  cuda("cuMemcpyDtoH_v2", y, memory, count * sizeof *x);
  cuda("cuMemFree_v2", memory);
  cuda("cuModuleUnload", module);
  return cuda.error();
}
