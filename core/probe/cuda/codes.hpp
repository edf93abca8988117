#pragma once

#include "loader/codes.hpp"
#include "platform/search_variable.hpp"

namespace backplane::core::cuda::codes {

using core::codes::library_clash;

inline constexpr Code driver_missing{"driver_missing",
                                     "Install the NVIDIA driver. In a container, pass the GPU "
                                     "through, as with docker run --gpus all."};
inline constexpr Code driver_stub{
    "driver_stub", "Take the toolkit's stubs directory off LD_LIBRARY_PATH and out of ld.so.conf."};
inline constexpr Code driver_kernel_mismatch{
    "driver_kernel_mismatch",
    "Reboot if the driver was upgraded. Otherwise take this copy of libcuda, often a compat "
    "directory, off the library path."};
inline constexpr Code driver_compat_unsupported{
    "driver_compat_unsupported",
    "Remove the cuda-compat package from the library path, and upgrade the driver itself."};
inline constexpr Code driver_broken{
    "driver_broken",
    "Check that nvidia-smi works for this user, and reinstall the driver if it does not.",
    Code::passing};
inline constexpr Code driver_crashed{
    "driver_crashed", "Look for Xid errors in the kernel's log, and reinstall the driver."};
inline constexpr Code driver_hung{"driver_hung",
                                  "Check that nvidia-smi answers, then rescan. If the driver is "
                                  "only slow, raise BACKPLANE_TRIAL_TIMEOUT_MS."};
inline constexpr Code driver_too_old{
    "driver_too_old",
    "Upgrade the NVIDIA driver, or install the plugin's build for an older CUDA."};
inline constexpr Code driver_too_old_for_ptx{
    "driver_too_old_for_ptx",
    "Upgrade the NVIDIA driver, or build the plugin with a cubin for this GPU."};
inline constexpr Code no_gpu{"no_gpu",
                             "Check CUDA_VISIBLE_DEVICES, and that nvidia-smi lists a GPU."};
inline constexpr Code gpu_unsupported{
    "gpu_unsupported",
    "Build the plugin with this GPU's architecture, or install a build that has it."};
inline constexpr Code library_missing{
    "library_missing",
    "Install it beside the plugin or in the system, or point " BACKPLANE_SEARCH_VARIABLE
    ", VIRTUAL_ENV or CONDA_PREFIX at it."};
inline constexpr Code library_broken{"library_broken",
                                     "Install the library again, with its dependencies."};
inline constexpr Code library_wrong_major{
    "library_wrong_major",
    "Install the required major version, or the plugin's build for the one that is here."};
inline constexpr Code library_too_old{
    "library_too_old",
    "Upgrade the library, or put a newer one beside the plugin or on " BACKPLANE_SEARCH_VARIABLE
    "."};
inline constexpr Code library_cuda_mismatch{
    "library_cuda_mismatch", "Install the library's build for the plugin's CUDA major version."};
inline constexpr Code cudnn_incomplete{
    "cudnn_incomplete", "Install cuDNN again, with all of its libraries in one directory."};
inline constexpr Code cudnn_mixed{
    "cudnn_mixed",
    "Remove the other installation's files, or take their directory off " BACKPLANE_SEARCH_VARIABLE
    "."};

}  // namespace backplane::core::cuda::codes
