// Why a plugin can be refused, in the order of the pipeline. A vendor's folder has further codes.
// The names are public and never change, and docs/troubleshooting.md has a row for each.
#pragma once

#include "platform/search_variable.hpp"

namespace backplane::core {

struct Code {
  /// A lasting verdict is remembered until a rescan. After a passing one, the next request tries
  /// again.
  enum Persistence : bool { lasting, passing };

  const char* name;
  const char* remedy;
  Persistence persistence = lasting;
};

namespace codes {

inline constexpr Code unreadable{"unreadable",
                                 "Correct the path or its permissions, or remove the entry."};
inline constexpr Code not_a_library{
    "not_a_library", "Replace the file with the plugin's build for this system, or remove it."};
inline constexpr Code file_truncated{"file_truncated",
                                     "Copy or download the file again, and let the copy finish."};
inline constexpr Code file_damaged{"file_damaged", "Install the plugin again."};
inline constexpr Code file_too_large{
    "file_too_large", "Keep the plugin small, and move its bulk into a library that it links."};
inline constexpr Code not_a_plugin{
    "not_a_plugin",
    "None is needed for a library that a plugin uses. Build a plugin with backplane_add_plugin()."};
inline constexpr Code manifest_invalid{"manifest_invalid",
                                       "Correct the field, and build the plugin again."};
inline constexpr Code manifest_too_new{
    "manifest_too_new", "Upgrade Backplane, or use a plugin that was built for this release."};
inline constexpr Code executable_stack{"executable_stack",
                                       "Link the library that is named with -z noexecstack."};
inline constexpr Code wrong_architecture{"wrong_architecture",
                                         "Install the plugin's build for this architecture."};
inline constexpr Code abi_mismatch{"abi_mismatch",
                                   "Use a plugin and a Backplane of the same ABI major version."};
inline constexpr Code c_library_too_old{
    "c_library_too_old", "Build the plugin on a system as old as this one, or upgrade the system."};
inline constexpr Code cpu_feature_missing{
    "cpu_feature_missing",
    "Use a plugin for an older instruction set, such as cpu_generic. In a virtual machine, pass "
    "the host's CPU model through."};
inline constexpr Code cpu_feature_disabled{"cpu_feature_disabled",
                                           "Check the hypervisor's CPU settings, the kernel's "
                                           "command line and GLIBC_TUNABLES, or use cpu_generic."};
inline constexpr Code library_clash{
    "library_clash",
    "Open the device as isolated (--isolate), or have the host load a library that fits both."};
inline constexpr Code shadowed{
    "shadowed", "Remove one copy, or put this one's directory first in the plugin path."};
inline constexpr Code file_changed{"file_changed", "Rescan once the new file is complete.",
                                   Code::passing};
inline constexpr Code out_of_resources{
    "out_of_resources",
    "Close some files, or raise the limit that was reached (ulimit -n, -u or -v), and ask again.",
    Code::passing};
inline constexpr Code helper_failed{"helper_failed",
                                    "Restore backplane-helper beside libbackplane, or set "
                                    "BACKPLANE_SKIP_TRIALS=1 to load plugins untried.",
                                    Code::passing};
inline constexpr Code trial_crashed{"trial_crashed",
                                    "Report this to the plugin's author, or remove the plugin."};
inline constexpr Code trial_timeout{
    "trial_timeout",
    "If the machine is only slow, raise BACKPLANE_TRIAL_TIMEOUT_MS. Otherwise report this to the "
    "plugin's author."};
inline constexpr Code dependency_missing{
    "dependency_missing",
    "Install the library that is named, or add its directory to " BACKPLANE_SEARCH_VARIABLE "."};
inline constexpr Code symbol_missing{"symbol_missing",
                                     "Install the versions of its libraries that the plugin was "
                                     "built against, or build it again here."};
inline constexpr Code load_failed{"load_failed",
                                  "Act on the dynamic linker's message. Where code may not run "
                                  "from memory, set BACKPLANE_LOAD_IN_PLACE=1."};
inline constexpr Code table_invalid{
    "table_invalid", "Report this to the plugin's author; backplane check tests a plugin's table."};
inline constexpr Code manifest_mismatch{
    "manifest_mismatch",
    "Build the plugin again from clean, with BP_PLUGIN_TABLE_HEAD in its table."};
inline constexpr Code start_failed{
    "start_failed", "Act on the plugin's message, or report it to the plugin's author."};
inline constexpr Code no_devices{
    "no_devices", "Check that the plugin's hardware is present, and that this user may use it."};
inline constexpr Code software_device{
    "software_device", "Use a CPU plugin, which is far faster, or ask for this device by name."};
inline constexpr Code device_busy{
    "device_busy",
    "Free some of the device's memory, or wait for the process that holds it, and ask again.",
    Code::passing};
inline constexpr Code self_test_failed{
    "self_test_failed",
    "Act on the plugin's message. Wrong values mean a faulty plugin, vendor library or device."};
inline constexpr Code open_failed{"open_failed", "Act on the message, or ask for another device."};

}  // namespace codes
}  // namespace backplane::core
