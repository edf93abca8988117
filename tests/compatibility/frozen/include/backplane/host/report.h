/* What `backplane doctor` knows: the machine, each plugin's verdict, and the device that a request
 * gets. A report is a JSON document, whose fields docs/troubleshooting.md lists. */
#ifndef BACKPLANE_HOST_REPORT_H
#define BACKPLANE_HOST_REPORT_H

#include <backplane/host/handle.h>

typedef bp_handle bp_report;

/* Takes every candidate through its trial, if that has not been done since the last rescan. It
 * loads nothing into this process, unless trials are skipped. `request` is as for bp_device_open,
 * and decides only the field "selected". The report never changes, and outlives its runtime.
 *
 * `machine` is NULL, or the JSON of a report from another machine. This runtime's plugins are then
 * judged against that machine, and none is tried. Text that is no such report gives BP_BAD_FILE. */
BP_API bp_status bp_report_create(bp_runtime runtime, const char* request, const char* machine,
                                  bp_report* report);

/* The value at a JSON Pointer (RFC 6901), such as "/plugins/0/reasons/0/code", so that a host needs
 * no JSON parser. "" is the whole report. A string is given as it is, null as no text, and anything
 * else as JSON. A pointer that leads nowhere gives BP_INVALID_ARGUMENT. */
BP_API bp_status bp_report_get(bp_report report, const char* pointer, char* text, size_t capacity,
                               size_t* length);

/* The length of the array at a JSON Pointer, such as "/plugins". */
BP_API bp_status bp_report_count(bp_report report, const char* pointer, uint32_t* count);

#endif
