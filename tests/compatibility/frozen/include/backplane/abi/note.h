/* Text in an ELF note, which the core reads without running any of the file's code. */
#ifndef BACKPLANE_ABI_NOTE_H
#define BACKPLANE_ABI_NOTE_H

#define BP_NOTE_OWNER "Backplane"
#define BP_NOTE_MANIFEST 1     /* A JSON object; exactly one in a plugin. */
#define BP_NOTE_CPU_FEATURES 2 /* Feature names, each followed by a space; one per source file. */

/* Clang's AddressSanitizer would pad the note and so corrupt it. */
#if defined(__clang__)
#define BP_DETAIL_NOTE_UNSANITIZED __attribute__((no_sanitize("address")))
#else
#define BP_DETAIL_NOTE_UNSANITIZED
#endif

/* Without aligned(4), GCC would align a long note to 32 bytes. */
#define BP_DETAIL_DEFINE_NOTE(variable, kind, literal)          \
  __attribute__((used, section(".note.backplane"), aligned(4))) \
  BP_DETAIL_NOTE_UNSANITIZED static const struct {              \
    unsigned int owner_size, text_size, type;                   \
    char owner[(sizeof(BP_NOTE_OWNER) + 3) / 4 * 4];            \
    char text[(sizeof(literal) + 3) / 4 * 4];                   \
  } variable = {sizeof(BP_NOTE_OWNER), sizeof(literal), kind, BP_NOTE_OWNER, literal}

#endif
