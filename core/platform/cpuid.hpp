// What an x86-64 processor says of itself, for a system whose C library does not tell.
#pragma once

#include <array>
#include <cstdint>

#include "platform/processor.hpp"

namespace backplane::core {

struct CpuidWords {
  enum Word { leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_edx, leaf7_1_eax, extended_ecx, count };

  std::array<std::uint32_t, count> words{};
  std::uint64_t saved_state = 0;  ///< XCR0: the registers that the system saves for a thread.
  std::string brand;
};

#if defined(__x86_64__)
CpuidWords ask_cpuid();
#endif

Processor describe_processor(const CpuidWords& cpu);

}  // namespace backplane::core
