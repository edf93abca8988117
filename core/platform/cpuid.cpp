#include "platform/cpuid.hpp"

#include "platform/system.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace backplane::core {

#if defined(__x86_64__)
CpuidWords ask_cpuid() {
  const auto ask = [](unsigned leaf, unsigned part = 0) {
    std::array<std::uint32_t, 4> answer{};  // EAX, EBX, ECX and EDX; zero if there is no such leaf.
    __get_cpuid_count(leaf, part, answer.data(), &answer[1], &answer[2], &answer[3]);
    return answer;
  };
  CpuidWords cpu;
  const auto seventh = ask(7);
  cpu.words = {
      ask(1)[2],         seventh[1], seventh[2], seventh[3], seventh[0] >= 1 ? ask(7, 1)[0] : 0,
      ask(0x80000001)[2]};
  constexpr unsigned has_xgetbv = 1U << 27U;
  if ((cpu.words[CpuidWords::leaf1_ecx] & has_xgetbv) != 0) {
    std::uint32_t low = 0;
    asm("xgetbv" : "=a"(low) : "c"(0) : "edx");
    cpu.saved_state = low;
  }
  for (unsigned leaf = 0x80000002; leaf <= 0x80000004; ++leaf) {
    const auto letters = ask(leaf);
    cpu.brand.append(reinterpret_cast<const char*>(letters.data()), sizeof letters);
  }
  return cpu;
}
#endif

Processor describe_processor(const CpuidWords& cpu) {
  using enum CpuidWords::Word;
  constexpr std::uint64_t ymm = 0x6, zmm = 0xE6, tiles = 0x60000;
  static constexpr struct {
    const char* name;
    CpuidWords::Word word;
    unsigned bit;
    std::uint64_t state = 0;
  } features[] = {{"sse3", leaf1_ecx, 0},
                  {"ssse3", leaf1_ecx, 9},
                  {"sse4.1", leaf1_ecx, 19},
                  {"sse4.2", leaf1_ecx, 20},
                  {"sse4a", extended_ecx, 6},
                  {"popcnt", leaf1_ecx, 23},
                  {"avx", leaf1_ecx, 28, ymm},
                  {"avx2", leaf7_ebx, 5, ymm},
                  {"fma", leaf1_ecx, 12, ymm},
                  {"f16c", leaf1_ecx, 29, ymm},
                  {"bmi1", leaf7_ebx, 3},
                  {"bmi2", leaf7_ebx, 8},
                  {"lzcnt", extended_ecx, 5},
                  {"movbe", leaf1_ecx, 22},
                  {"gfni", leaf7_ecx, 8},
                  {"avxvnni", leaf7_1_eax, 4, ymm},
                  {"avx512f", leaf7_ebx, 16, zmm},
                  {"avx512bw", leaf7_ebx, 30, zmm},
                  {"avx512cd", leaf7_ebx, 28, zmm},
                  {"avx512dq", leaf7_ebx, 17, zmm},
                  {"avx512vl", leaf7_ebx, 31, zmm},
                  {"avx512bf16", leaf7_1_eax, 5, zmm},
                  {"avx512fp16", leaf7_edx, 23, zmm},
                  {"avx512vnni", leaf7_ecx, 11, zmm},
                  {"avx512vbmi", leaf7_ecx, 1, zmm},
                  {"avx512vbmi2", leaf7_ecx, 6, zmm},
                  {"avx512ifma", leaf7_ebx, 21, zmm},
                  {"avx512bitalg", leaf7_ecx, 12, zmm},
                  {"avx512vpopcntdq", leaf7_ecx, 14, zmm},
                  {"amx-tile", leaf7_edx, 24, tiles},
                  {"amx-bf16", leaf7_edx, 22, tiles},
                  {"amx-int8", leaf7_edx, 25, tiles}};
  Processor processor;
  processor.model = join(split(cpu.brand.substr(0, cpu.brand.find('\0')), ' '), " ");
  for (const auto& feature : features) {
    if ((cpu.words[feature.word] >> feature.bit & 1U) == 0) continue;
    const bool is_saved = (cpu.saved_state & feature.state) == feature.state;
    (is_saved ? processor.features : processor.disabled).emplace_back(feature.name);
  }
  return processor;
}

}  // namespace backplane::core
