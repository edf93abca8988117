/* As little of a plugin as needs no C library: .ci/msvc.sh builds it as MSVC would. */
#define BP_PLUGIN_NAME "microsoft"
#define BP_PLUGIN_VERSION "1.0"
#define BP_PLUGIN_FAMILY "cpu"
#define BP_PLUGIN_PRIORITY 1
#include <backplane/plugin.h>

BP_DEFINE_PLUGIN { return 0; }
