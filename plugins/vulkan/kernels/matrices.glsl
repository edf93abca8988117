// Cooperative matrices of float16 with sums in float32, in the shape that the device offers. They
// are loaded from shared memory that is counted in runs of sixteen bytes.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require

layout(constant_id = 3 + FIRST_MATRIX_CONSTANT) const int MATRIX_M = 16;
layout(constant_id = 4 + FIRST_MATRIX_CONSTANT) const int MATRIX_N = 16;
layout(constant_id = 5 + FIRST_MATRIX_CONSTANT) const int MATRIX_K = 16;

#define MatrixA coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

void subgroup_sync() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease);
}

// The thread's first run of a tile. Eight threads write shared memory at a time. If they have
// several lines, those lie so far apart that they are in different banks.
uint first_slot(uint runs) {
  const uint thread = uint(thread_index()) % uint(THREADS);
  if ((runs != 2 && runs != 4) || THREADS % 32 != 0) return thread;
  return thread - thread % (8 * runs) + (thread % 8 / runs * runs + thread / 8 % runs) * runs +
         thread % runs;
}

// Visits the thread's runs of a tile, as `line` and `run`, and counts them in `i`.
#define EACH_RUN(lines, runs, statement)                                        \
  [[unroll]] for (int i = 0; i < (lines * runs + THREADS - 1) / THREADS; ++i) { \
    const uint slot = uint(i * THREADS) + first_slot(runs);                     \
    const int line = int(slot / uint(runs)), run = int(slot % uint(runs));      \
    if (lines * runs % THREADS == 0 || line < lines) statement;                 \
  }
