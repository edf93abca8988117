/* Text in a section of its own, which the core reads without running any of the file's code. It has
 * the layout of an ELF note in PE and Mach-O files too. */
#ifndef BACKPLANE_ABI_NOTE_H
#define BACKPLANE_ABI_NOTE_H

#define BP_NOTE_OWNER "Backplane"
#define BP_NOTE_MANIFEST 1     /* A JSON object; exactly one in a plugin. */
#define BP_NOTE_CPU_FEATURES 2 /* Feature names, each followed by a space; one per source file. */

#define BP_DETAIL_NOTE_FIELDS(literal)             \
  unsigned int owner_size, text_size, type;        \
  char owner[(sizeof(BP_NOTE_OWNER) + 3) / 4 * 4]; \
  char text[(sizeof(literal) + 3) / 4 * 4];
#define BP_DETAIL_NOTE_VALUES(kind, literal) \
  { sizeof(BP_NOTE_OWNER), sizeof(literal), kind, BP_NOTE_OWNER, literal }

#if defined(_MSC_VER) && !defined(__clang__)

#if defined(__cplusplus)
#define BP_DETAIL_NOTE_LINKAGE extern "C"
#else
#define BP_DETAIL_NOTE_LINKAGE
#endif

/* MSVC drops an unused static, so a note is a global that the linker is told to keep. Notes of one
 * name become one. */
#pragma section(".bpnote", read)
/* clang-format off */
#define BP_DETAIL_DEFINE_NOTE(variable, kind, literal)                         \
  __pragma(comment(linker, "/include:" #variable))                             \
  struct variable##_layout { BP_DETAIL_NOTE_FIELDS(literal) };                 \
  BP_DETAIL_NOTE_LINKAGE __declspec(allocate(".bpnote")) __declspec(selectany) \
  const struct variable##_layout variable = BP_DETAIL_NOTE_VALUES(kind, literal)
/* clang-format on */

#else

#if defined(_WIN32)
#define BP_DETAIL_NOTE_SECTION ".bpnote"
#elif defined(__APPLE__)
#define BP_DETAIL_NOTE_SECTION "__TEXT,__backplane"
#else
#define BP_DETAIL_NOTE_SECTION ".note.backplane"
#endif

/* Clang's AddressSanitizer would pad the note and so corrupt it. */
#if defined(__clang__)
#define BP_DETAIL_NOTE_UNSANITIZED __attribute__((no_sanitize("address")))
#else
#define BP_DETAIL_NOTE_UNSANITIZED
#endif

/* Without aligned(4), GCC would align a long note to 32 bytes. */
#define BP_DETAIL_DEFINE_NOTE(variable, kind, literal)               \
  __attribute__((used, section(BP_DETAIL_NOTE_SECTION), aligned(4))) \
  BP_DETAIL_NOTE_UNSANITIZED static const struct {                   \
    BP_DETAIL_NOTE_FIELDS(literal)                                   \
  } variable = BP_DETAIL_NOTE_VALUES(kind, literal)

#endif

#endif
