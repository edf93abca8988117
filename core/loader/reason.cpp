#include "loader/reason.hpp"

#include <iterator>

namespace backplane::core {
namespace {

// docs/troubleshooting.md has a row for each.
constexpr CodeText codes[] = {
    {Code::unreadable, "unreadable", "Correct the path or its permissions, or remove the entry."},
    {Code::not_a_library, "not_a_library",
     "Replace the file with the plugin's Linux build, or remove it."},
    {Code::file_truncated, "file_truncated",
     "Copy or download the file again, and let the copy finish."},
    {Code::file_damaged, "file_damaged", "Install the plugin again."},
    {Code::file_too_large, "file_too_large",
     "Keep the plugin small, and move its bulk into a library that it links."},
    {Code::not_a_plugin, "not_a_plugin",
     "None is needed for a library that a plugin uses. Build a plugin with "
     "backplane_add_plugin()."},
    {Code::manifest_invalid, "manifest_invalid", "Correct the field, and build the plugin again."},
    {Code::manifest_too_new, "manifest_too_new",
     "Upgrade Backplane, or use a plugin that was built for this release."},
    {Code::wrong_architecture, "wrong_architecture",
     "Install the plugin's build for this architecture."},
    {Code::abi_mismatch, "abi_mismatch",
     "Use a plugin and a Backplane of the same ABI major version."},
    {Code::c_library_too_old, "c_library_too_old",
     "Build the plugin on a system as old as this one, or upgrade the system."},
    {Code::cpu_feature_missing, "cpu_feature_missing",
     "Use a plugin for an older instruction set, such as cpu_generic. In a virtual machine, pass "
     "the host's CPU model through."},
    {Code::cpu_feature_disabled, "cpu_feature_disabled",
     "Check the hypervisor's CPU settings, the kernel's command line and GLIBC_TUNABLES, or use "
     "cpu_generic."},
    {Code::driver_missing, "driver_missing",
     "Install the NVIDIA driver. In a container, pass the GPU through, as with docker run --gpus "
     "all."},
    {Code::driver_stub, "driver_stub",
     "Take the toolkit's stubs directory off LD_LIBRARY_PATH and out of ld.so.conf."},
    {Code::driver_kernel_mismatch, "driver_kernel_mismatch",
     "Reboot if the driver was upgraded. Otherwise take this copy of libcuda, often a compat "
     "directory, off the library path."},
    {Code::driver_compat_unsupported, "driver_compat_unsupported",
     "Remove the cuda-compat package from the library path, and upgrade the driver itself."},
    {Code::driver_broken, "driver_broken",
     "Check that nvidia-smi works for this user, and reinstall the driver if it does not."},
    {Code::driver_crashed, "driver_crashed",
     "Look for Xid errors in the kernel's log, and reinstall the driver."},
    {Code::driver_hung, "driver_hung",
     "Check that nvidia-smi answers, then rescan. If the driver is only slow, raise "
     "BACKPLANE_TRIAL_TIMEOUT_MS."},
    {Code::driver_too_old, "driver_too_old",
     "Upgrade the NVIDIA driver, or install the plugin's build for an older CUDA."},
    {Code::driver_too_old_for_ptx, "driver_too_old_for_ptx",
     "Upgrade the NVIDIA driver, or build the plugin with a cubin for this GPU."},
    {Code::no_gpu, "no_gpu", "Check CUDA_VISIBLE_DEVICES, and that nvidia-smi lists a GPU."},
    {Code::gpu_unsupported, "gpu_unsupported",
     "Build the plugin with this GPU's architecture, or install a build that has it."},
    {Code::library_missing, "library_missing",
     "Install it beside the plugin or in the system, or point LD_LIBRARY_PATH, VIRTUAL_ENV or "
     "CONDA_PREFIX at it."},
    {Code::library_broken, "library_broken", "Install the library again, with its dependencies."},
    {Code::library_wrong_major, "library_wrong_major",
     "Install the required major version, or the plugin's build for the one that is here."},
    {Code::library_too_old, "library_too_old",
     "Upgrade the library, or put a newer one beside the plugin or on LD_LIBRARY_PATH."},
    {Code::library_cuda_mismatch, "library_cuda_mismatch",
     "Install the library's build for the plugin's CUDA major version."},
    {Code::library_clash, "library_clash",
     "Open the device as isolated (--isolate), or have the host load a library that fits both."},
    {Code::cudnn_incomplete, "cudnn_incomplete",
     "Install cuDNN again, with all of its libcudnn_*.so files in one directory."},
    {Code::cudnn_mixed, "cudnn_mixed",
     "Remove the other installation's files, or take their directory off LD_LIBRARY_PATH."},
    {Code::shadowed, "shadowed",
     "Remove one copy, or put this one's directory first in the plugin path."},
    {Code::file_changed, "file_changed", "Rescan once the new file is complete."},
    {Code::helper_failed, "helper_failed",
     "Restore backplane-helper beside libbackplane.so, or set BACKPLANE_SKIP_TRIALS=1 to load "
     "plugins untried."},
    {Code::trial_crashed, "trial_crashed",
     "Report this to the plugin's author, or remove the plugin."},
    {Code::trial_timeout, "trial_timeout",
     "If the machine is only slow, raise BACKPLANE_TRIAL_TIMEOUT_MS. Otherwise report this to the "
     "plugin's author."},
    {Code::dependency_missing, "dependency_missing",
     "Install the library that is named, or add its directory to LD_LIBRARY_PATH."},
    {Code::symbol_missing, "symbol_missing",
     "Install the versions of its libraries that the plugin was built against, or build it again "
     "here."},
    {Code::load_failed, "load_failed",
     "Act on the dynamic linker's message. Where code may not run from memory, set "
     "BACKPLANE_LOAD_IN_PLACE=1."},
    {Code::table_invalid, "table_invalid",
     "Report this to the plugin's author; backplane check tests a plugin's table."},
    {Code::manifest_mismatch, "manifest_mismatch",
     "Build the plugin again from clean, with BP_PLUGIN_TABLE_HEAD in its table."},
    {Code::start_failed, "start_failed",
     "Act on the plugin's message, or report it to the plugin's author."},
    {Code::no_devices, "no_devices",
     "Check that the plugin's hardware is present, and that this user may use it."},
    {Code::self_test_failed, "self_test_failed",
     "Act on the plugin's message. Wrong values mean a faulty plugin, vendor library or device."},
    {Code::open_failed, "open_failed", "Act on the message, or ask for another device."},
};

static_assert([] {
  std::size_t expected = 0;
  for (const CodeText& entry : codes) {
    if (static_cast<std::size_t>(entry.code) != expected++) return false;
  }
  return codes[expected - 1].code == Code::open_failed;
}());

}  // namespace

std::span<const CodeText> all_codes() { return codes; }

const CodeText& text_of(Code code) { return codes[static_cast<std::size_t>(code)]; }

std::string to_string(const Reason& reason) {
  const CodeText& text = text_of(reason.code);
  return concat(text.name, ": requires ", reason.required, "; found ", reason.found, ". ",
                text.remedy);
}

void refuse(Code code, std::string required, std::string found) {
  throw Refusal({code, std::move(required), std::move(found)});
}

}  // namespace backplane::core
