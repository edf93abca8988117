/* The header for plugin authors. One source file of a plugin says
 *
 *   BP_DEFINE_PLUGIN { return &table; }
 *
 * which embeds the manifest and defines the entry point. backplane_add_plugin() supplies the
 * manifest's fields. With another build system, give every source file the flags of
 * `pkg-config backplane-plugin`, which record its CPU features, and define these macros yourself:
 *
 *   BP_PLUGIN_NAME      "my_backend": lower-case letters, digits and underscores
 *   BP_PLUGIN_VERSION   "1.2.0": numbers and dots
 *   BP_PLUGIN_FAMILY    "cpu", "cuda", or a word of your own; a host can ask for any of a family
 *   BP_PLUGIN_PRIORITY  50: among the plugins that fit, the highest wins
 *   BP_PLUGIN_EXTRA     optional: further JSON members, each with a comma before it
 *   BP_PLUGIN_ABI_MINOR optional: the latest minor version of the ABI whose rules the plugin keeps.
 *                       Newer headers alone claim nothing. */
#ifndef BACKPLANE_PLUGIN_H
#define BACKPLANE_PLUGIN_H

#include <backplane/abi/cpu_note.h>
#include <backplane/abi/extensions.h>
#include <backplane/abi/table.h>

#if defined(BP_PLUGIN_CONFIGURED)
#include <backplane_plugin_config.h>
#endif

#if !defined(BP_PLUGIN_EXTRA)
#define BP_PLUGIN_EXTRA ""
#endif

#if !defined(BP_PLUGIN_ABI_MINOR)
#define BP_PLUGIN_ABI_MINOR 0
#endif

#define BP_DETAIL_QUOTE(value) BP_DETAIL_QUOTE_EXPANDED(value)
#define BP_DETAIL_QUOTE_EXPANDED(value) #value

/* clang-format off */
#define BP_DETAIL_MANIFEST_TEXT                           \
  "{\"schema\":1"                                         \
  ",\"name\":\"" BP_PLUGIN_NAME "\""                      \
  ",\"version\":\"" BP_PLUGIN_VERSION "\""                \
  ",\"family\":\"" BP_PLUGIN_FAMILY "\""                  \
  ",\"priority\":" BP_DETAIL_QUOTE(BP_PLUGIN_PRIORITY)    \
  ",\"abi\":{\"major\":" BP_DETAIL_QUOTE(BP_ABI_MAJOR)    \
  ",\"minor\":" BP_DETAIL_QUOTE(BP_PLUGIN_ABI_MINOR) "}"  \
  BP_PLUGIN_EXTRA "}"
/* clang-format on */

#if defined(_WIN32)
#define BP_DETAIL_PLUGIN_VISIBLE __declspec(dllexport)
#else
#define BP_DETAIL_PLUGIN_VISIBLE __attribute__((visibility("default")))
#endif

#if defined(__cplusplus)
#define BP_DETAIL_PLUGIN_EXPORT extern "C" BP_DETAIL_PLUGIN_VISIBLE
#else
#define BP_DETAIL_PLUGIN_EXPORT BP_DETAIL_PLUGIN_VISIBLE
#endif

#define BP_DEFINE_PLUGIN                                                              \
  BP_DETAIL_DEFINE_NOTE(bp_manifest_note, BP_NOTE_MANIFEST, BP_DETAIL_MANIFEST_TEXT); \
  BP_DETAIL_PLUGIN_EXPORT const bp_plugin_table* backplane_plugin(void);              \
  BP_DETAIL_PLUGIN_EXPORT const bp_plugin_table* backplane_plugin(void)

/* The first five fields of a bp_plugin_table. */
#define BP_PLUGIN_TABLE_HEAD \
  sizeof(bp_plugin_table), BP_ABI_MAJOR, BP_PLUGIN_ABI_MINOR, BP_PLUGIN_NAME, BP_PLUGIN_VERSION

#endif
