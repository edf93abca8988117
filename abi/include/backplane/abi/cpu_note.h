/* Records the CPU features that the compiler may use in the including source file. The core takes
 * the union over a plugin's files, so compile each with -include backplane/abi/cpu_note.h. */
#ifndef BACKPLANE_ABI_CPU_NOTE_H
#define BACKPLANE_ABI_CPU_NOTE_H

#include <backplane/abi/note.h>

/* Gives the name when the compiler defines the macro as 1, and "" when it does not define it. */
#define BP_DETAIL_FEATURE(macro, name) BP_DETAIL_FEATURE_EXPANDED(macro, name " ")
#define BP_DETAIL_FEATURE_EXPANDED(value, text) \
  BP_DETAIL_FEATURE_CHOOSE(BP_DETAIL_FEATURE_IS_##value text, "", ~)
#define BP_DETAIL_FEATURE_IS_1 ~,
#define BP_DETAIL_FEATURE_CHOOSE(...) BP_DETAIL_FEATURE_SECOND(__VA_ARGS__)
#define BP_DETAIL_FEATURE_SECOND(first, second, ...) second

/* clang-format off */
#define BP_DETAIL_CPU_FEATURES \
  BP_DETAIL_FEATURE(__SSE3__, "sse3") \
  BP_DETAIL_FEATURE(__SSSE3__, "ssse3") \
  BP_DETAIL_FEATURE(__SSE4_1__, "sse4.1") \
  BP_DETAIL_FEATURE(__SSE4_2__, "sse4.2") \
  BP_DETAIL_FEATURE(__POPCNT__, "popcnt") \
  BP_DETAIL_FEATURE(__AVX__, "avx") \
  BP_DETAIL_FEATURE(__AVX2__, "avx2") \
  BP_DETAIL_FEATURE(__FMA__, "fma") \
  BP_DETAIL_FEATURE(__F16C__, "f16c") \
  BP_DETAIL_FEATURE(__BMI__, "bmi1") \
  BP_DETAIL_FEATURE(__BMI2__, "bmi2") \
  BP_DETAIL_FEATURE(__LZCNT__, "lzcnt") \
  BP_DETAIL_FEATURE(__MOVBE__, "movbe") \
  BP_DETAIL_FEATURE(__AVX512F__, "avx512f") \
  BP_DETAIL_FEATURE(__AVX512BW__, "avx512bw") \
  BP_DETAIL_FEATURE(__AVX512CD__, "avx512cd") \
  BP_DETAIL_FEATURE(__AVX512DQ__, "avx512dq") \
  BP_DETAIL_FEATURE(__AVX512VL__, "avx512vl") \
  BP_DETAIL_FEATURE(__AVX512BF16__, "avx512bf16") \
  BP_DETAIL_FEATURE(__AVX512FP16__, "avx512fp16") \
  BP_DETAIL_FEATURE(__AVX512VNNI__, "avx512vnni") \
  BP_DETAIL_FEATURE(__AVX512VBMI__, "avx512vbmi") \
  BP_DETAIL_FEATURE(__AVX512VBMI2__, "avx512vbmi2") \
  BP_DETAIL_FEATURE(__AVX512IFMA__, "avx512ifma") \
  BP_DETAIL_FEATURE(__AVX512BITALG__, "avx512bitalg") \
  BP_DETAIL_FEATURE(__AVX512VPOPCNTDQ__, "avx512vpopcntdq") \
  BP_DETAIL_FEATURE(__AVXVNNI__, "avxvnni") \
  BP_DETAIL_FEATURE(__GFNI__, "gfni") \
  BP_DETAIL_FEATURE(__SSE4A__, "sse4a") \
  BP_DETAIL_FEATURE(__AMX_TILE__, "amx-tile") \
  BP_DETAIL_FEATURE(__AMX_BF16__, "amx-bf16") \
  BP_DETAIL_FEATURE(__AMX_INT8__, "amx-int8") \
  BP_DETAIL_FEATURE(__ARM_FEATURE_ATOMICS, "lse") \
  BP_DETAIL_FEATURE(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC, "fp16") \
  BP_DETAIL_FEATURE(__ARM_FEATURE_DOTPROD, "dotprod") \
  BP_DETAIL_FEATURE(__ARM_FEATURE_MATMUL_INT8, "i8mm") \
  BP_DETAIL_FEATURE(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC, "bf16") \
  BP_DETAIL_FEATURE(__ARM_FEATURE_SVE, "sve") \
  BP_DETAIL_FEATURE(__ARM_FEATURE_SVE2, "sve2")
/* clang-format on */

#if defined(_MSC_VER) && !defined(__clang__)
/* Each level of /arch lets MSVC use more features than it has macros for. */
#if defined(__AVX__)
BP_DETAIL_DEFINE_NOTE(bp_avx_note, BP_NOTE_CPU_FEATURES, "sse3 ssse3 sse4.1 sse4.2 popcnt avx ");
#endif
#if defined(__AVX2__)
BP_DETAIL_DEFINE_NOTE(bp_avx2_note, BP_NOTE_CPU_FEATURES, "avx2 fma f16c bmi1 bmi2 lzcnt movbe ");
#endif
#if defined(__AVX512F__)
BP_DETAIL_DEFINE_NOTE(bp_avx512_note, BP_NOTE_CPU_FEATURES,
                      "avx512f avx512bw avx512cd avx512dq avx512vl ");
#endif
BP_DETAIL_DEFINE_NOTE(bp_cpu_note, BP_NOTE_CPU_FEATURES, "");
#elif !defined(__CUDA_ARCH__) && !defined(__ASSEMBLER__)
BP_DETAIL_DEFINE_NOTE(bp_cpu_note, BP_NOTE_CPU_FEATURES, BP_DETAIL_CPU_FEATURES);
#endif

#endif
