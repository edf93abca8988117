// A plugin written against the frozen headers.
#include <backplane/kit/kernel_plugin.hpp>

namespace {

void negate(const backplane::kit::KernelCall& call) {
  const float* x = call.input<float>(0);
  float* y = call.output<float>();
  call.parallel_for(call.node().output_type().count(), [=](std::int64_t i) { y[i] = -x[i]; });
}

constexpr backplane::kit::Kernel kernels[] = {{BP_OP_NEG, BP_F32, negate}};

}  // namespace

BP_DEFINE_PLUGIN { return backplane::kit::kernel_plugin<kernels>(); }
