#include "platform/processor.hpp"

#include <sys/sysctl.h>

#include "platform/cpuid.hpp"

namespace backplane::core {
namespace {

bool system_has(const char* name) {
  int value = 0;
  std::size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
}

}  // namespace

Processor this_processor() {
#if defined(__x86_64__)
  CpuidWords words = ask_cpuid();
  // The system starts to save a thread's AVX-512 registers when the thread first uses them.
  if (system_has("hw.optional.avx512f")) words.saved_state |= 0xE0;
  return describe_processor(words);
#else
  char model[128] = {};
  std::size_t size = sizeof model - 1;
  sysctlbyname("machdep.cpu.brand_string", model, &size, nullptr, 0);
  Processor cpu{model, {}, {}};
  for (const auto& [feature, key] : {std::pair{"lse", "hw.optional.arm.FEAT_LSE"},
                                     {"fp16", "hw.optional.arm.FEAT_FP16"},
                                     {"dotprod", "hw.optional.arm.FEAT_DotProd"},
                                     {"i8mm", "hw.optional.arm.FEAT_I8MM"},
                                     {"bf16", "hw.optional.arm.FEAT_BF16"}}) {
    if (system_has(key)) cpu.features.emplace_back(feature);
  }
  return cpu;
#endif
}

}  // namespace backplane::core
