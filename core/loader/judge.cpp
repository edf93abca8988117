#include "loader/judge.hpp"

#include <backplane/abi/table.h>

#include <algorithm>

#include "platform/system.hpp"

namespace backplane::core {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

void append(Reasons& reasons, const Reasons& more) {
  reasons.insert(reasons.end(), more.begin(), more.end());
}

Version release_of(const Version& toolkit) { return {{toolkit.major(), toolkit.minor()}}; }

const char* title_of(const std::string& library) {
  if (library == "cudnn") return "cuDNN";
  if (library == "cudart") return "CUDA runtime";
  return library == "cublas" ? "cuBLAS" : "cuBLASLt";
}

void judge_features(const Manifest& manifest, const Cpu& cpu, Reasons& reasons) {
  std::vector<std::string> absent;
  std::vector<std::string> disabled;
  for (const std::string& feature : manifest.cpu_features) {
    if (contains(cpu.features, feature)) continue;
    (contains(cpu.disabled, feature) ? disabled : absent).push_back(feature);
  }
  if (!absent.empty()) {
    const std::string names = join(absent, ", ");
    reasons.push_back({Code::cpu_feature_missing, "a CPU with " + names,
                       concat(cpu.model.empty() ? "a CPU" : cpu.model, ", which lacks ", names)});
  }
  if (!disabled.empty()) {
    const std::string names = join(disabled, ", ");
    reasons.push_back({Code::cpu_feature_disabled, "a system that allows " + names,
                       concat("a CPU with ", names, ", which the system has not enabled")});
  }
}

Reason blame_driver(const Driver& driver) {
  const std::string found = concat(driver.path, ": ", driver.detail);
  switch (driver.condition) {
    case Condition::missing: return {Code::driver_missing, "the NVIDIA driver", "no libcuda.so.1"};
    case Condition::stub:
      return {Code::driver_stub, "the NVIDIA driver", "the toolkit's link-time stub, " + found};
    case Condition::no_gpu: return {Code::no_gpu, "a visible NVIDIA GPU", "none through " + found};
    case Condition::kernel_mismatch:
      return {Code::driver_kernel_mismatch, "a driver library that matches the kernel module",
              found};
    case Condition::compat_unsupported:
      return {Code::driver_compat_unsupported, "a GPU that allows forward compatibility", found};
    case Condition::crashed: return {Code::driver_crashed, "a driver that starts", found};
    case Condition::hung: return {Code::driver_hung, "a driver that starts in time", found};
    default: return {Code::driver_broken, "a driver that starts", found};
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

Reasons judge_gpu(const CudaNeeds& cuda, const Driver& driver, std::size_t index) {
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
    return {{Code::gpu_unsupported, "a GPU that runs one of: " + join(names, ", "), which}};
  }
  if (driver.version >= release_of(cuda.toolkit)) return {};
  return {{Code::driver_too_old_for_ptx,
           concat("a driver for CUDA ", release_of(cuda.toolkit), " or later, to compile PTX for ",
                  which),
           describe_driver(driver)}};
}

/// Blames the closest miss: a library of the right major version, if there is one.
Reasons judge_libraries(const CudaNeeds& cuda, const LibraryNeed& need,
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

Reasons judge_host(const Manifest& manifest, const Machine& machine) {
  Reasons reasons;
  if (manifest.abi_major != BP_ABI_MAJOR) {
    reasons.push_back({Code::abi_mismatch, concat("plugin ABI ", BP_ABI_MAJOR, ".x"),
                       concat("a plugin of ABI ", manifest.abi_major, '.', manifest.abi_minor)});
  }
  if (manifest.architecture != machine.architecture) {
    // Features and C library releases mean nothing across architectures.
    reasons.push_back({Code::wrong_architecture, "code for " + machine.architecture,
                       "code for " + manifest.architecture});
    return reasons;
  }
  if (machine.c_library.known() && manifest.c_library > machine.c_library) {
    reasons.push_back({Code::c_library_too_old, concat("glibc ", manifest.c_library, " or later"),
                       concat("glibc ", machine.c_library)});
  }
  judge_features(manifest, machine.cpu, reasons);
  return reasons;
}

Judgement judge_driver(const CudaNeeds& cuda, const Driver& driver) {
  Judgement judgement;
  if (driver.condition != Condition::usable) judgement.reasons.push_back(blame_driver(driver));
  // From CUDA 11 on, any driver of the toolkit's major version runs its cubins.
  const Version oldest =
      cuda.toolkit.major() >= 11 ? Version{{cuda.toolkit.major(), 0}} : release_of(cuda.toolkit);
  const bool too_old = driver.version.known() && driver.version < oldest;
  if (too_old) {
    judgement.reasons.push_back({Code::driver_too_old,
                                 concat("a driver for CUDA ", oldest, " or later"),
                                 describe_driver(driver)});
  }
  for (std::size_t i = 0; i < driver.gpus.size(); ++i) {
    judgement.gpus.push_back(judge_gpu(cuda, driver, i));
  }
  if (std::ranges::none_of(judgement.gpus, &Reasons::empty)) {
    for (const Reasons& reasons : judgement.gpus) append(judgement.reasons, reasons);
  }
  return judgement;
}

Reasons judge_library(const CudaNeeds& cuda, const LibraryNeed& need, const VendorLibrary& found) {
  const std::string required = describe(cuda, need);
  const std::string fault = concat(found.path, ": ", found.detail);
  Reasons reasons;
  switch (found.condition) {
    case Condition::usable: break;
    case Condition::missing:
      return {{Code::library_missing, required, "no " + soname_of(need.name, need.built)}};
    case Condition::incomplete: reasons.push_back({Code::cudnn_incomplete, required, fault}); break;
    case Condition::mixed: reasons.push_back({Code::cudnn_mixed, required, fault}); break;
    default: return {{Code::library_broken, required, fault}};
  }
  if (!found.version.known()) return reasons;
  if (found.version.major() != need.built.major()) {
    reasons.push_back({Code::library_wrong_major, required, describe(found)});
  } else if (found.version < need.minimum) {
    reasons.push_back({Code::library_too_old, required, describe(found)});
  }
  // The runtime's own version is its CUDA, and has been judged.
  if (need.name != "cudart" && found.cuda.known() && found.cuda.major() != cuda.toolkit.major()) {
    reasons.push_back({Code::library_cuda_mismatch, required, describe(found)});
  }
  return reasons;
}

Judgement judge(const Manifest& manifest, const Machine& machine) {
  Judgement judgement{judge_host(manifest, machine), {}};
  if (!manifest.cuda) return judgement;
  Judgement of_driver = judge_driver(*manifest.cuda, machine.driver);
  append(judgement.reasons, of_driver.reasons);
  judgement.gpus = std::move(of_driver.gpus);
  for (const LibraryNeed& need : manifest.cuda->libraries) {
    append(judgement.reasons, judge_libraries(*manifest.cuda, need, machine.libraries));
  }
  return judgement;
}

bool outranks(const Manifest& first, const Manifest& second) {
  if (first.priority != second.priority) return first.priority > second.priority;
  if (first.version != second.version) return first.version > second.version;
  return first.cuda && (!second.cuda || first.cuda->toolkit > second.cuda->toolkit);
}

bool same_plugin(const Manifest& first, const Manifest& second) {
  return first.name == second.name && first.version == second.version && first.cuda == second.cuda;
}

std::string describe(const VendorLibrary& library) {
  const bool built = library.cuda.known() && library.name != "cudart";
  return concat(title_of(library.name), library.version.known() ? " " : "", library.version,
                built ? concat(" for CUDA ", library.cuda) : "", " at ", library.path);
}

std::string describe(const CudaNeeds& cuda, const LibraryNeed& need) {
  return concat(title_of(need.name), ' ', need.minimum, " or a later ", need.built.major(), ".x",
                need.name == "cudart" ? "" : concat(", for CUDA ", cuda.toolkit.major()));
}

}  // namespace backplane::core
