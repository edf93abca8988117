#include "probe/cuda/judge.hpp"

#include <algorithm>

#include "platform/system.hpp"
#include "probe/cuda/codes.hpp"

namespace backplane::core::cuda {
namespace {

Version release_of(const Version& toolkit) { return {{toolkit.major(), toolkit.minor()}}; }

const char* title_of(const std::string& library) {
  if (library == "cudnn") return "cuDNN";
  if (library == "cudart") return "CUDA runtime";
  return library == "cublas" ? "cuBLAS" : "cuBLASLt";
}

/// Such as "cuDNN 9.19.0 for CUDA 13.1 at /usr/lib/libcudnn.so.9".
std::string describe(const VendorLibrary& library) {
  const bool built = library.cuda.known() && library.name != "cudart";
  return concat(title_of(library.name), library.version.known() ? " " : "", library.version,
                built ? concat(" for CUDA ", library.cuda) : "", " at ", library.path);
}

/// Such as "cuDNN 9.19 or a later 9.x, for CUDA 13".
std::string describe(const Needs& cuda, const LibraryNeed& need) {
  return concat(title_of(need.name), ' ', need.minimum, " or a later ", need.built.major(), ".x",
                need.name == "cudart" ? "" : concat(", for CUDA ", cuda.toolkit.major()));
}

Reason blame_driver(const Driver& driver) {
  const std::string found = concat(driver.path, ": ", driver.detail);
  switch (driver.condition) {
    case Condition::missing:
      return {codes::driver_missing, "the NVIDIA driver", concat("no ", driver_soname)};
    case Condition::stub:
      return {codes::driver_stub, "the NVIDIA driver", "the toolkit's link-time stub, " + found};
    case Condition::no_gpu: return {codes::no_gpu, "a visible NVIDIA GPU", "none through " + found};
    case Condition::kernel_mismatch:
      return {codes::driver_kernel_mismatch, "a driver library that matches the kernel module",
              found};
    case Condition::compat_unsupported:
      return {codes::driver_compat_unsupported, "a GPU that allows forward compatibility", found};
    case Condition::crashed: return {codes::driver_crashed, "a driver that starts", found};
    case Condition::hung: return {codes::driver_hung, "a driver that starts in time", found};
    default: return {codes::driver_broken, "a driver that starts", found};
  }
}

std::string describe_driver(const Driver& driver) {
  return concat("a driver for CUDA ", driver.version, " at ", driver.path);
}

bool covers(const GpuTarget& target, const Version& capability) {
  if (target.reach == GpuTarget::Reach::exact) return capability == target.capability;
  const bool crosses_majors = target.ptx && target.reach == GpuTarget::Reach::plain;
  return capability >= target.capability &&
         (crosses_majors || capability.major() == target.capability.major());
}

Reasons judge_gpu(const Needs& cuda, const Driver& driver, std::size_t index) {
  const Gpu& gpu = driver.gpus[index];
  bool has_ptx = false;
  std::vector<std::string> names;
  for (const GpuTarget& target : cuda.targets) {
    names.push_back(target.name);
    if (!covers(target, gpu.capability)) continue;
    if (!target.ptx && !driver.ptx_forced) return {};
    has_ptx = has_ptx || target.ptx;
  }
  const std::string which =
      concat("GPU ", index, ", ", gpu.name, " (sm_", gpu.capability.major(), gpu.capability.minor(),
             ")", driver.ptx_forced ? ", with cubins turned off by CUDA_FORCE_PTX_JIT" : "");
  if (!has_ptx) {
    return {{codes::gpu_unsupported, "a GPU that runs one of: " + join(names, ", "), which}};
  }
  if (driver.version >= release_of(cuda.toolkit)) return {};
  return {{codes::driver_too_old_for_ptx,
           concat("a driver for CUDA ", release_of(cuda.toolkit), " or later, to compile PTX for ",
                  which),
           describe_driver(driver)}};
}

/// Blames the closest miss: a library of the right major version, if there is one.
Reasons judge_libraries(const Needs& cuda, const LibraryNeed& need,
                        const std::vector<VendorLibrary>& libraries) {
  const VendorLibrary none;
  const VendorLibrary* closest = &none;
  const auto right_major = [&](const VendorLibrary* library) {
    return library->version.known() && library->version.major() == need.built.major();
  };
  for (const VendorLibrary& library : libraries) {
    if (library.name != need.name) continue;
    if (judge_library(cuda, need, library).empty()) return {};
    if (closest->condition == Condition::missing ||
        (right_major(&library) && !right_major(closest))) {
      closest = &library;
    }
  }
  return judge_library(cuda, need, *closest);
}

}  // namespace

StackVerdict judge_driver(const Needs& cuda, const Driver& driver) {
  StackVerdict verdict;
  if (driver.condition != Condition::usable) verdict.reasons.push_back(blame_driver(driver));
  // From CUDA 11 on, any driver of the toolkit's major version runs its cubins.
  const Version oldest =
      cuda.toolkit.major() >= 11 ? Version{{cuda.toolkit.major(), 0}} : release_of(cuda.toolkit);
  const bool too_old = driver.version.known() && driver.version < oldest;
  if (too_old) {
    verdict.reasons.push_back({codes::driver_too_old,
                               concat("a driver for CUDA ", oldest, " or later"),
                               describe_driver(driver)});
  }
  for (std::size_t i = 0; i < driver.gpus.size(); ++i) {
    const Gpu& gpu = driver.gpus[i];
    verdict.gpus.push_back({gpu.name, gpu.memory, judge_gpu(cuda, driver, i)});
  }
  if (std::ranges::none_of(verdict.gpus, &Reasons::empty, &StackVerdict::Gpu::reasons)) {
    for (const StackVerdict::Gpu& gpu : verdict.gpus) append(verdict.reasons, gpu.reasons);
  }
  return verdict;
}

Reasons judge_library(const Needs& cuda, const LibraryNeed& need, const VendorLibrary& found) {
  const std::string required = describe(cuda, need);
  const std::string fault = concat(found.path, ": ", found.detail);
  Reasons reasons;
  switch (found.condition) {
    case Condition::usable: break;
    case Condition::missing:
      return {{codes::library_missing, required, "no " + soname_of(need.name, need.built)}};
    case Condition::incomplete:
      reasons.push_back({codes::cudnn_incomplete, required, fault});
      break;
    case Condition::mixed: reasons.push_back({codes::cudnn_mixed, required, fault}); break;
    default: return {{codes::library_broken, required, fault}};
  }
  if (!found.version.known()) return reasons;
  if (found.version.major() != need.built.major()) {
    reasons.push_back({codes::library_wrong_major, required, describe(found)});
  } else if (found.version < need.minimum) {
    reasons.push_back({codes::library_too_old, required, describe(found)});
  }
  // The runtime's own version is its CUDA, and has been judged.
  if (need.name != "cudart" && found.cuda.known() && found.cuda.major() != cuda.toolkit.major()) {
    reasons.push_back({codes::library_cuda_mismatch, required, describe(found)});
  }
  return reasons;
}

StackVerdict judge(const Needs& cuda, const Facts& machine) {
  StackVerdict verdict = judge_driver(cuda, machine.driver);
  for (const LibraryNeed& need : cuda.libraries) {
    append(verdict.reasons, judge_libraries(cuda, need, machine.libraries));
  }
  return verdict;
}

Reason as_clash(const Reason& reason) {
  Reason clash{codes::library_clash, reason.required, "in this process, " + reason.found};
  if (reason.is(codes::library_cuda_mismatch)) {
    clash.remedy = concat("Install ", reason.required,
                          ", in its place, with the build for that CUDA of whatever loaded it, "
                          "such as PyTorch. Or open the device as isolated (--isolate).");
  }
  return clash;
}

}  // namespace backplane::core::cuda
