/* Exits with 0 if the core reads the notes of msvc_plugin.c, and finds and calls its entry point.
 */
#include <backplane/backplane.h>

__declspec(dllimport) void ExitProcess(unsigned status);

static int says(bp_report report, const char* pointer, const char* wanted) {
  static char text[64];
  if (bp_report_get(report, pointer, text, sizeof text, 0) != BP_OK) return 0;
  for (const char* found = text; *found == *wanted; ++found, ++wanted) {
    if (*found == 0) return 1;
  }
  return 0;
}

void start(void) {
  bp_runtime runtime = 0;
  bp_report report = 0;
  if (bp_runtime_create(0, &runtime) != BP_OK) ExitProcess(1);
  if (bp_report_create(runtime, "auto", 0, &report) != BP_OK) ExitProcess(2);
  if (!says(report, "/plugins/0/name", "microsoft")) ExitProcess(3);
  if (!says(report, "/plugins/0/cpu_features/5", "avx")) ExitProcess(4);
  ExitProcess(says(report, "/plugins/0/reasons/0/code", "table_invalid") ? 0 : 5);
}
