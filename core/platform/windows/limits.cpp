#include "platform/limits.hpp"

#include <windows.h>

#include "platform/windows/cores.hpp"

namespace backplane::core {

Cores Cores::of_this_process() {
  Cores cores;
  for (WORD group = 0; group < GetActiveProcessorGroupCount(); ++group) {
    cores.groups.push_back(GetActiveProcessorCount(group));
  }
  GROUP_AFFINITY home{};
  if (GetThreadGroupAffinity(GetCurrentThread(), &home)) cores.home = home.Group;
  // A job's affinity shows here too. Both are 0 for a process that is in several groups.
  GetProcessAffinityMask(GetCurrentProcess(), &cores.process_mask, &cores.system_mask);

  constexpr DWORD hard_cap = 0x4, min_and_max = 0x10;
  struct {
    DWORD flags, rate;
  } control{};
  if (QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &control,
                                sizeof control, nullptr)) {
    if ((control.flags & hard_cap) != 0) cores.rate = control.rate;
    if ((control.flags & min_and_max) != 0) cores.rate = HIWORD(control.rate);
  }
  return cores;
}

std::uint32_t usable_cores() { return Cores::of_this_process().usable(); }

std::optional<std::uint64_t> process_memory_limit() {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  if (!QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job,
                                 nullptr)) {
    return std::nullopt;
  }
  const DWORD flags = job.BasicLimitInformation.LimitFlags;
  std::optional<std::uint64_t> limit;
  if ((flags & JOB_OBJECT_LIMIT_PROCESS_MEMORY) != 0) limit = job.ProcessMemoryLimit;
  if ((flags & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0) {
    limit = std::min(limit.value_or(UINT64_MAX), job.JobMemoryLimit);
  }
  return limit;
}

}  // namespace backplane::core
