// What Windows and macOS decide about a processor. The decisions are pure, and tested everywhere.
#include <gmock/gmock.h>

#include "platform/cpuid.hpp"
#include "platform/windows/cores.hpp"

namespace backplane::core {
namespace {

using ::testing::ElementsAre;

#if defined(__x86_64__)
// On Linux, this_processor asks the C library.
TEST(Cpuid, AgreesWithTheSystem) {
  const Processor asked = describe_processor(ask_cpuid());
  EXPECT_THAT(this_processor().features, ::testing::IsSupersetOf(asked.features));
  EXPECT_EQ(asked.model, this_processor().model);
  EXPECT_EQ(std::ranges::count(asked.features, "avx2"), __builtin_cpu_supports("avx2") ? 1 : 0);
}
#endif

TEST(Cpuid, AFeatureWhoseRegistersTheSystemDoesNotSaveIsDisabled) {
  CpuidWords cpu;
  cpu.words[CpuidWords::leaf7_ebx] = 1U << 5U | 1U << 8U | 1U << 16U;
  EXPECT_THAT(describe_processor(cpu).features, ElementsAre("bmi2"));
  EXPECT_THAT(describe_processor(cpu).disabled, ElementsAre("avx2", "avx512f"));
  cpu.saved_state = 0x7;
  EXPECT_THAT(describe_processor(cpu).features, ElementsAre("avx2", "bmi2"));
  EXPECT_THAT(describe_processor(cpu).disabled, ElementsAre("avx512f"));
}

TEST(ProcessorGroups, AllCountAndFillFromTheCallersOwn) {
  const Cores cores{.groups = {48, 40}, .home = 1};
  EXPECT_EQ(cores.usable(), 88U);
  EXPECT_EQ(cores.group_for(39), 1);
  EXPECT_EQ(cores.group_for(40), 0);
  EXPECT_EQ(cores.group_for(88), 1);
  EXPECT_EQ(Cores{.groups = {8}}.group_for(9), std::nullopt);
}

TEST(ProcessorGroups, AMaskOrAJobsRateNarrowsThem) {
  Cores cores{.groups = {64, 64}, .process_mask = 0xF0, .system_mask = ~std::uint64_t{0}};
  EXPECT_EQ(cores.usable(), 4U);
  EXPECT_EQ(cores.group_for(70), std::nullopt);
  cores.rate = 200;
  EXPECT_EQ(cores.usable(), 3U);
  cores.rate = 0;
  EXPECT_EQ(cores.usable(), 1U);
}

}  // namespace
}  // namespace backplane::core
