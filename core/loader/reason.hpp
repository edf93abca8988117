#pragma once

#include <backplane/abi/error.hpp>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace backplane::core {

/// In the order of the pipeline. The names are public and never change; the numbers are not.
enum class Code : std::uint8_t {
  unreadable,
  not_a_library,
  file_truncated,
  file_damaged,
  file_too_large,
  not_a_plugin,
  manifest_invalid,
  manifest_too_new,
  wrong_architecture,
  abi_mismatch,
  c_library_too_old,
  cpu_feature_missing,
  cpu_feature_disabled,
  driver_missing,
  driver_stub,
  driver_kernel_mismatch,
  driver_compat_unsupported,
  driver_broken,
  driver_crashed,
  driver_hung,
  driver_too_old,
  driver_too_old_for_ptx,
  no_gpu,
  gpu_unsupported,
  library_missing,
  library_broken,
  library_wrong_major,
  library_too_old,
  library_cuda_mismatch,
  library_clash,
  cudnn_incomplete,
  cudnn_mixed,
  shadowed,
  file_changed,
  helper_failed,
  trial_crashed,
  trial_timeout,
  dependency_missing,
  symbol_missing,
  load_failed,
  table_invalid,
  manifest_mismatch,
  start_failed,
  no_devices,
  self_test_failed,
  open_failed,
};

struct CodeText {
  Code code;
  const char* name;
  const char* remedy;
};

std::span<const CodeText> all_codes();
const CodeText& text_of(Code code);

/// Why a plugin or a device is refused. The texts complete "requires ..." and "found ...".
struct Reason {
  Code code;
  std::string required;
  std::string found;

  bool operator==(const Reason&) const = default;
};

using Reasons = std::vector<Reason>;

/// One line, with the code and the remedy.
std::string to_string(const Reason& reason);

/// Thrown by a step that cannot go on.
class Refusal : public Error {
 public:
  explicit Refusal(Reason cause)
      : Error(BP_NO_DEVICE, to_string(cause)), reason(std::move(cause)) {}

  Reason reason;
};

[[noreturn]] void refuse(Code code, std::string required, std::string found);

}  // namespace backplane::core
